"""Layers and random tensors, independent of torch's global RNG and default dtype.

Every function that needs randomness takes an explicit `torch.Generator`.
"""

import math
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import Buffer

#: The negative slope of the leaky ReLU, as in DCGAN (Radford et al., 2016).
LEAKY_RELU_SLOPE = 0.2
#: The initialisation gain for that slope: about sqrt(2 / (1 + slope**2)).
LEAKY_RELU_GAIN = 1.4


def sample_normal(
    rng: torch.Generator, *shape: int, like: Tensor | None = None
) -> Tensor:
    """Sample from N(0, 1), on the device of `like`, or of `rng` if `like` is None."""
    device = (rng if like is None else like).device
    return torch.randn(shape, generator=rng, dtype=torch.float32, device=device)


def sample_uniform(rng: torch.Generator, *shape: int, like: Tensor) -> Tensor:
    """Sample from U[0, 1), on the device of `like`."""
    return torch.rand(shape, generator=rng, dtype=torch.float32, device=like.device)


def sample_bernoulli(probabilities: Tensor, rng: torch.Generator) -> Tensor:
    """Sample 0 or 1 with a straight-through gradient (Bengio et al., 2013)."""
    noise = sample_uniform(rng, *probabilities.shape, like=probabilities)
    return (noise < probabilities) + (probabilities - probabilities.detach())


def to_one_hot(labels: Tensor, n_classes: int) -> Tensor:
    """Return the float one-hot encoding of `labels`, with a last axis of `n_classes`.

    Multiply by it instead of indexing a tensor that requires a gradient, because the
    backward pass of indexing is nondeterministic on CUDA.
    """
    return (labels[..., None] == torch.arange(n_classes, device=labels.device)).float()


def make_parameter(value: float, *shape: int) -> nn.Parameter:
    """Return a float32 CPU parameter of the given `shape`, filled with `value`."""
    return nn.Parameter(torch.full(shape, value, dtype=torch.float32, device="cpu"))


class SeededLinear(nn.Linear):
    """A linear layer that `make_linear` initialises from an explicit RNG."""

    def reset_parameters(self) -> None:
        """Do nothing: torch's version uses the global RNG, or sympy on "meta"."""


class SeededConv1d(nn.Conv1d):
    """A convolution that `initialize_layer` initialises from an explicit RNG."""

    def reset_parameters(self) -> None:
        """Do nothing, for the same reason as `SeededLinear`."""


class SeededConv2d(nn.Conv2d):
    """A convolution that `make_conv2d` initialises from an explicit RNG."""

    def reset_parameters(self) -> None:
        """Do nothing, for the same reason as `SeededLinear`."""


def make_linear(
    n_in: int, n_out: int, rng: torch.Generator, gain: float = 1
) -> nn.Linear:
    """Return a linear layer with a weight std of `gain` / sqrt(fan-in)."""
    return initialize_layer(SeededLinear(n_in, n_out, device="cpu"), rng, gain)


def make_conv2d(
    n_in: int,
    n_out: int,
    rng: torch.Generator,
    *,
    kernel_size: int = 3,
    stride: int = 1,
    gain: float = 1,
) -> nn.Conv2d:
    """Return a convolution with "same" padding, initialised as in `make_linear`."""
    layer = SeededConv2d(
        n_in, n_out, kernel_size, stride, padding=kernel_size // 2, device="cpu"
    )
    return initialize_layer(layer, rng, gain)


def initialize_layer[Layer: (nn.Linear, nn.Conv1d, nn.Conv2d)](
    layer: Layer, rng: torch.Generator, gain: float
) -> Layer:
    """Sample the weights of `layer` with a std of `gain` / sqrt(fan-in)."""
    n_out, *input_shape = layer.weight.shape
    std = gain / math.sqrt(math.prod(input_shape))
    layer.weight = nn.Parameter(std * sample_normal(rng, n_out, *input_shape))
    layer.bias = make_parameter(0, n_out)
    return layer


def make_batch_norm(channels: int, affine: bool = True) -> nn.BatchNorm2d:
    """Return a float32 batch normalisation layer."""
    return nn.BatchNorm2d(channels, affine=affine, dtype=torch.float32)


def supports_bfloat16(x: Tensor) -> bool:
    """Return whether the device of `x` has native bfloat16 arithmetic."""
    if x.is_cuda:
        return torch.cuda.get_device_capability(x.device)[0] >= 8
    return x.is_cpu and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def enable_mixed_precision(
    x: Tensor, on_cpu: bool = False
) -> AbstractContextManager[object]:
    """Return a bfloat16 autocast context if the device of `x` supports bfloat16.

    On a CPU only large networks get faster, so there it requires `on_cpu=True`. The
    autocast weight cache is disabled, because it is incompatible with CUDA graphs.
    """
    if (on_cpu or x.is_cuda) and supports_bfloat16(x):
        return torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False)
    return nullcontext()


class ClassIndexSampler(nn.Module):
    """Sample a uniformly random row index of each requested class, with static shapes.

    `labels` must contain every class from 0 to its maximum.

    >>> sampler = ClassIndexSampler(torch.tensor([1, 0, 2]))
    >>> sampler(torch.tensor([2, 2, 0]), torch.Generator())
    tensor([2, 2, 1])
    """

    def __init__(self, labels: Tensor) -> None:
        super().__init__()
        counts = labels.bincount()
        self.sorted_indices = Buffer(labels.argsort(stable=True))
        self.class_starts = Buffer(counts.cumsum(0) - counts)
        self.class_counts = Buffer(counts.float())

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        fractions = sample_uniform(rng, len(labels), like=labels)
        offsets = (fractions * self.class_counts.take(labels)).long()
        return self.sorted_indices.take(self.class_starts.take(labels) + offsets)


class SampleBuffer(nn.Module):
    """Hold encoded `rows` on the device, and return a random one per label."""

    def __init__(self, rows: Tensor, labels: Tensor) -> None:
        super().__init__()
        self.rows = Buffer(rows)
        self.index_sampler = ClassIndexSampler(labels)

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        return self.rows[self.index_sampler(labels, rng)].float()


class NamedInputLinear(nn.Module):
    """A linear layer whose weight columns a warm start matches by `input_names`."""

    def __init__(
        self,
        input_names: Sequence[Hashable],
        weight: Tensor,
        bias: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.input_names = input_names
        self.weight = weight
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


def build_mlp(
    input_names: Sequence[Hashable], width: int, rng: torch.Generator, gain: float = 1
) -> nn.Module:
    """Return two hidden layers of `width` units, initialised as in `make_linear`."""
    first = make_linear(len(input_names), width, rng, gain)
    activation = nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True)
    return nn.Sequential(
        NamedInputLinear(input_names, first.weight, first.bias),
        activation,
        make_linear(width, width, rng, gain),
        activation,
    )


def load_warm_start_weights(network: nn.Module, previous_network: nn.Module) -> None:
    """Copy the state of `previous_network` into `network`.

    The inputs of a `NamedInputLinear` are matched by name; new ones get zero weights.

    >>> previous = NamedInputLinear("abc", nn.Parameter(torch.tensor([7.0, 8, 9])))
    >>> layer = NamedInputLinear("cxa", make_parameter(1, 3))
    >>> load_warm_start_weights(layer, previous)
    >>> layer.weight.tolist()
    [9.0, 0.0, 7.0]
    """
    state = previous_network.state_dict()
    previous_modules = dict(previous_network.named_modules())
    for path, module in network.named_modules():
        if isinstance(module, NamedInputLinear):
            previous_names = previous_modules[path].input_names
            index_by_name = {name: i for i, name in enumerate(previous_names)}
            # Index -1 selects the zero column that `pad` appends.
            columns = [index_by_name.get(name, -1) for name in module.input_names]
            key = f"{path}.weight".removeprefix(".")
            state[key] = nn.functional.pad(state[key], (0, 1))[..., columns]
    network.load_state_dict(state)

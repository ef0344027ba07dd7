"""The conditional U-Net (Ronneberger et al., 2015) of the rectified flow."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    group_norm,
    interpolate,
    pad,
    pixel_shuffle,
    pixel_unshuffle,
    silu,
)

from ..augmentation.layout import Shape
from ..nn.layers import (
    enable_mixed_precision,
    make_conv2d,
    make_linear,
    make_parameter,
    to_one_hot,
)

#: The network works on square patches of this many pixels a side.
PATCH_SIDE = 2
#: Levels are added until the last has at most about this many patches a side.
BOTTLENECK_SIDE = 4
#: The time is embedded by its sines and cosines at this many frequencies.
FREQUENCY_COUNT = 8
#: Initial weight gain of the layers that a residual connection does not surround.
PROJECTION_GAIN = 0.6


@dataclass(frozen=True)
class UNetConfig:
    """The capacity of a `UNet`."""

    #: Channels by level, from the finest. Any further level repeats the last.
    widths: tuple[int, ...]
    #: Residual blocks per level, in each direction.
    block_count: int
    #: Width of the dense layers at the bottleneck, which see the whole image.
    dense_width: int
    #: Length of the embedding of the time and the label.
    condition_dim: int


class UNet(nn.Module):
    """Map images of `shape` (C, H, W), times and labels to images of that shape.

    The label `n_classes` means no label. An untrained network returns zeros.
    """

    def __init__(
        self, shape: Shape, n_classes: int, config: UNetConfig, rng: torch.Generator
    ) -> None:
        super().__init__()
        n_channels, *size = shape
        self.n_classes = n_classes
        side = math.sqrt(math.prod(size)) / PATCH_SIDE
        depth = max(0, round(math.log2(side / BOTTLENECK_SIDE)))
        widths = (config.widths + config.widths[-1:] * depth)[: depth + 1]
        stride = PATCH_SIDE << depth
        self.padding = 0, -size[1] % stride, 0, -size[0] % stride
        bottleneck_size = [math.ceil(length / stride) for length in size]
        patch_length = n_channels * PATCH_SIDE**2
        dim = config.condition_dim

        def make_blocks(width: int) -> nn.ModuleList:
            return nn.ModuleList(
                _ConditionedBlock(width, dim, rng) for _ in range(config.block_count)
            )

        # This gain gives each input, of which few are not zero, an effect of order 1.
        n_inputs = 2 * FREQUENCY_COUNT + n_classes + 1
        self.embedding = nn.Sequential(
            make_linear(n_inputs, dim, rng, gain=math.sqrt(n_inputs) / 2),
            nn.SiLU(),
            make_linear(dim, dim, rng),
            nn.SiLU(),
        )
        self.stem = make_conv2d(patch_length, widths[0], rng, gain=PROJECTION_GAIN)
        self.position_embedding = make_parameter(
            0, 1, widths[0], *(length << depth for length in bottleneck_size)
        )
        self.encoder = nn.ModuleList(map(make_blocks, widths))
        self.decoder = nn.ModuleList(map(make_blocks, widths[:-1]))
        self.downsamplers = nn.ModuleList(
            make_conv2d(fine, coarse, rng, stride=2, gain=PROJECTION_GAIN)
            for fine, coarse in pairwise(widths)
        )
        self.upsamplers = nn.ModuleList(
            make_conv2d(coarse, fine, rng, kernel_size=1, gain=PROJECTION_GAIN)
            for fine, coarse in pairwise(widths)
        )
        n_features = widths[-1] * math.prod(bottleneck_size)
        self.bottleneck = _DenseBottleneck(n_features, config, rng)
        self.head = make_conv2d(widths[0], patch_length, rng, gain=0)
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        frequencies = (
            math.pi / 2 * torch.arange(FREQUENCY_COUNT, device=x.device).add(1)
        )
        phases = times[:, None] * frequencies.float()
        one_hot = to_one_hot(labels, self.n_classes + 1)
        condition = self.embedding(torch.cat([phases.sin(), phases.cos(), one_hot], 1))
        hidden = pixel_unshuffle(pad(x, self.padding), PATCH_SIDE)
        hidden = hidden.contiguous(memory_format=torch.channels_last)
        with enable_mixed_precision(x):
            hidden = self.stem(hidden) + self.position_embedding
            hidden = _apply_blocks(self.encoder[0], hidden, condition)
            skips = []
            for level, downsampler in enumerate(self.downsamplers, 1):
                skips.append(hidden)
                hidden = _apply_blocks(
                    self.encoder[level], downsampler(hidden), condition
                )
            hidden = self.bottleneck(hidden, condition)
            for level, skip in reversed(list(enumerate(skips))):
                upsampled = interpolate(self.upsamplers[level](hidden), scale_factor=2)
                hidden = _apply_blocks(self.decoder[level], skip + upsampled, condition)
            output = pixel_shuffle(self.head(hidden), PATCH_SIDE)
        return output[:, :, : x.shape[2], : x.shape[3]].float().contiguous()


class _ConditionedBlock(nn.Module):
    """A residual block whose activations the condition scales and shifts."""

    def __init__(
        self, width: int, condition_dim: int, rng: torch.Generator, dense: bool = False
    ) -> None:
        super().__init__()
        self.input: nn.Module
        self.output: nn.Module
        if dense:
            self.input = make_linear(width, width, rng, PROJECTION_GAIN)
            self.output = make_linear(width, width, rng, PROJECTION_GAIN)
        else:
            self.input = make_conv2d(width, width, rng, gain=PROJECTION_GAIN)
            self.output = make_conv2d(width, width, rng, kernel_size=1, gain=0)
        self.modulation = make_linear(condition_dim, 2 * width, rng, gain=0)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        modulation = self.modulation(condition).view(len(x), -1, *[1] * (x.ndim - 2))
        scale, shift = modulation.chunk(2, 1)
        hidden = self.input(group_norm(x, 1))
        return x + self.output(silu(shift.addcmul(hidden, 1 + scale)))


class _DenseBottleneck(nn.Module):
    """A residual MLP on a whole feature map, which learns the layout of each class."""

    def __init__(
        self, n_features: int, config: UNetConfig, rng: torch.Generator
    ) -> None:
        super().__init__()
        width = config.dense_width
        self.input = make_linear(n_features, width, rng, PROJECTION_GAIN)
        self.blocks = nn.ModuleList(
            _ConditionedBlock(width, config.condition_dim, rng, dense=True)
            for _ in range(2 * config.block_count)
        )
        self.output = make_linear(width, n_features, rng, gain=0)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        channels_last = x.movedim(1, -1)
        hidden = self.input(channels_last.flatten(1))
        hidden = group_norm(_apply_blocks(self.blocks, hidden, condition), 1)
        return x + self.output(hidden).view(channels_last.shape).movedim(-1, 1)


def _apply_blocks(blocks: nn.Module, x: Tensor, condition: Tensor) -> Tensor:
    for block in blocks.children():
        x = block(x, condition)
    return x

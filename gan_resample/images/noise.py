"""Sampling of images from noise, and the generator that is trained adversarially."""

import math
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import Buffer
from torch.nn.functional import cross_entropy, interpolate, leaky_relu, pixel_shuffle

from ..augmentation.layout import Shape
from ..augmentation.transform import copy_to_device
from ..data.containers import Table
from ..nn.layers import (
    LEAKY_RELU_GAIN,
    LEAKY_RELU_SLOPE,
    enable_mixed_precision,
    make_batch_norm,
    make_conv2d,
    make_linear,
    sample_normal,
    to_one_hot,
)
from ..sampling.context import TrainedModel
from ..sampling.generators import SampleGenerator
from ..sampling.plan import SamplingPlan
from ..training.device import activate_device, get_available_device, seed_global_rng
from .adapters import BackboneAdapter, GeneratorAdapter
from .codec import resize_images

#: Length of the latent code of `ImageDecoder`.
IMAGE_LATENT_DIM = 32


@dataclass(frozen=True)
class ImageDecoderConfig:
    """Hyperparameters of `ImageDecoder`."""

    #: Length of the style vector, which is computed from the code and the label.
    style_dim: int = 128
    #: Scales the one-hot label, so that the code does not dominate it.
    label_gain: float = 4
    #: Approximate maximum side length of the first feature map.
    initial_side: int = 8
    #: Channels of the last block for one-channel images, and for all others. They
    #: double toward the first block, up to `max_width`, which a CPU can train.
    grayscale_width: int = 16
    color_width: int = 32
    max_width: int = 128
    #: Small initial weights, so that no pixel starts saturated and no channel inactive.
    output_gain: float = 0.5
    modulation_gain: float = 0.2


IMAGE_DECODER_CONFIG = ImageDecoderConfig()


class ImageDecoder(nn.Module):
    """A conditional residual generator. Larger images get more blocks.

    It outputs encoded images of the given `size`, between `low` and `high`.
    """

    def __init__(
        self,
        size: Shape,
        n_classes: int,
        low: Tensor,
        high: Tensor,
        rng: torch.Generator,
    ) -> None:
        super().__init__()
        config = IMAGE_DECODER_CONFIG
        self.size = size
        self.n_classes = n_classes
        self.low = Buffer(low)
        self.high = Buffer(high)
        identity = torch.eye(IMAGE_LATENT_DIM, dtype=torch.float32)
        #: Each class's Gaussian prior: a square root of its covariance, and its mean.
        self.prior_factors = Buffer(identity.repeat(n_classes, 1, 1))
        self.prior_means = Buffer(identity.new_zeros(n_classes, IMAGE_LATENT_DIM))
        n_channels = low.shape[1]
        side = math.sqrt(math.prod(size))
        n_blocks = max(1, math.ceil(math.log2(side / config.initial_side)))
        last_width = config.grayscale_width if n_channels == 1 else config.color_width
        widths = [min(last_width << i, config.max_width) for i in range(n_blocks)][::-1]
        initial_size = (max(2, math.ceil(length / 2**n_blocks)) for length in size)
        self.initial_shape = widths[0], *initial_size
        n_inputs = IMAGE_LATENT_DIM + n_classes
        self.style = make_linear(n_inputs, config.style_dim, rng)
        # The code enters linearly. A hidden layer here causes early mode collapse.
        self.projection = make_linear(n_inputs, math.prod(self.initial_shape), rng)
        self.blocks = nn.ModuleList(
            _ModulatedBlock(n_in, n_out, rng)
            for n_in, n_out in zip(widths[:1] + widths, widths, strict=False)
        )
        self.norm = make_batch_norm(last_width)
        # The last upsampling is a pixel shuffle, so no layer runs at full resolution.
        self.output = make_conv2d(
            last_width, 4 * n_channels, rng, gain=config.output_gain
        )

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        noise = sample_normal(rng, len(labels), 1, IMAGE_LATENT_DIM, like=labels)
        z = self.prior_means[labels] + (self.prior_factors[labels] * noise).sum(2)
        return self.decode(z, labels)

    def decode(self, z: Tensor, labels: Tensor) -> Tensor:
        """Return the encoded image for each latent code and label."""
        one_hot = IMAGE_DECODER_CONFIG.label_gain * to_one_hot(labels, self.n_classes)
        inputs = torch.cat([z, one_hot], 1)
        style = leaky_relu(self.style(inputs), LEAKY_RELU_SLOPE)
        x = self.projection(inputs).view(-1, *self.initial_shape)
        x = x.contiguous(memory_format=torch.channels_last)
        with enable_mixed_precision(x):
            for index, block in enumerate(self.blocks):
                x = block(x, style, upsample=index > 0)
            x = leaky_relu(self.norm(x), LEAKY_RELU_SLOPE)
            x = pixel_shuffle(self.output(x), 2)
        x = x[:, :, : self.size[0], : self.size[1]].float()
        return self.low + (self.high - self.low) * x.sigmoid()


class _ModulatedBlock(nn.Module):
    """A residual convolution with conditional batch normalization by the style."""

    def __init__(self, n_in: int, n_out: int, rng: torch.Generator) -> None:
        super().__init__()
        config = IMAGE_DECODER_CONFIG
        self.projection = make_conv2d(n_in, n_out, rng, kernel_size=1)
        self.norm = make_batch_norm(n_out, affine=False)
        self.modulation = make_linear(
            config.style_dim, 2 * n_out, rng, gain=config.modulation_gain
        )
        self.residual = make_conv2d(n_out, n_out, rng, gain=LEAKY_RELU_GAIN)

    def forward(self, x: Tensor, style: Tensor, upsample: bool) -> Tensor:
        x = self.norm(self.projection(x))
        gain, bias = self.modulation(style)[..., None, None].chunk(2, 1)
        hidden = leaky_relu(bias.addcmul(x, 1 + gain), LEAKY_RELU_SLOPE)
        if upsample:
            x = interpolate(x, scale_factor=2)
            hidden = interpolate(hidden, scale_factor=2)
        return x + self.residual(hidden)


class NoiseImageGenerator(SampleGenerator):
    """Generate rows of `X` with any network that maps noise and labels to images.

    Each image is the one of `candidate_count` that the model's discriminator or
    classifier assigns to its label with the highest probability.
    """

    def __init__(
        self, template: Table, model: TrainedModel, candidate_count: int
    ) -> None:
        super().__init__(template, model.encoder.chunk_size)
        self.model = model
        self.candidate_count = candidate_count
        self.is_custom = any(
            isinstance(module, GeneratorAdapter | BackboneAdapter)
            for module in (model.generator, *model.objective.modules())
        )
        self.is_thread_safe = model.device.type == "cpu" and not self.is_custom

    def generate_chunk(self, plan: SamplingPlan) -> Any:
        layout = self.model.encoder.layout
        with activate_device(device := get_available_device(self.model.device)):
            generator, codec = copy_to_device(self.model, device)
            rng = plan.make_rng(device)
            labels = torch.from_numpy(plan.labels).to(device)
            # A custom network may also draw from torch's global generator.
            seeded = seed_global_rng(rng.initial_seed() + 1, rng.device)
            with seeded if self.is_custom else nullcontext():
                candidates = [
                    generator(labels, rng) for _ in range(self.candidate_count)
                ]
                images = self._select_candidates(candidates, labels)
            pixels = codec.decode(resize_images(images, layout.size)).cpu().numpy()
        return self.template.from_numpy(layout.to_rows(pixels.astype(codec.dtype)))

    def _select_candidates(self, candidates: list[Tensor], labels: Tensor) -> Tensor:
        if len(candidates) == 1:
            return candidates[0]
        objective = self.model.objective
        if not labels.is_cpu:
            objective = deepcopy(objective).to(labels.device)
        losses = [
            cross_entropy(objective.compute_class_logits(x), labels, reduction="none")
            for x in candidates
        ]
        rows = torch.arange(len(labels), device=labels.device)
        return torch.stack(candidates)[torch.stack(losses).argmin(0), rows]

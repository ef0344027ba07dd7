"""Convolutional backbones for the discriminator and the classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import Buffer
from torch.nn.functional import conv2d, linear, normalize

from ..nn.layers import (
    LEAKY_RELU_GAIN,
    LEAKY_RELU_SLOPE,
    enable_mixed_precision,
    make_batch_norm,
    make_conv2d,
    make_linear,
    sample_normal,
)


@dataclass(frozen=True)
class ConvNetConfig:
    """Hyperparameters of `build_convnet`."""

    #: Output width of the final dense layer.
    n_features: int = 128
    #: Channels of the first convolution. Each later one doubles them.
    base_channels: int = 16
    #: The same under spectral normalization, which reduces capacity.
    spectral_base_channels: int = 24
    max_channels: int = 256
    #: Downsampling stops at this area, where a dense layer is cheap.
    max_final_pixels: int = 16
    #: Each layer's spectral norm. At the standard 1, this network learns too slowly.
    spectral_norm: float = 2


CONVNET_CONFIG = ConvNetConfig()
#: The ResNet's base channels and first stride, by the value of the network parameter.
#: "auto" is sized for a CPU, and "resnet" for a GPU.
RESNET_PRESETS = {"auto": (24, 2), "resnet": (64, 1)}


class SpectralNorm(nn.Module):
    """Spectral normalization by power iteration (Miyato et al., 2018).

    torch's implementation draws from the global generator and cannot be pickled.
    """

    def __init__(self, layer: nn.Linear | nn.Conv2d, rng: torch.Generator) -> None:
        super().__init__()
        self.layer = layer
        self.singular_vector = Buffer(sample_normal(rng, len(layer.weight)))

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        matrix = layer.weight.flatten(1)
        with torch.no_grad():
            right = normalize(self.singular_vector @ matrix, dim=0)
            left = normalize(matrix @ right, dim=0)
            if self.training:
                self.singular_vector.copy_(left)
        weight = layer.weight * (CONVNET_CONFIG.spectral_norm / (left @ matrix @ right))
        if isinstance(layer, nn.Linear):
            return linear(x, weight, layer.bias)
        return conv2d(x, weight, layer.bias, layer.stride, layer.padding)


class ImageBackbone(nn.Sequential):
    """Layers that run in channels-last memory format, with mixed precision on a GPU."""

    #: Whether eval mode averages the features of an image and of its mirror image.
    is_mirror_invariant = False

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        features = self._extract_features(x)
        if self.is_mirror_invariant and not self.training:
            return (features + self._extract_features(x.flip(-1))) / 2
        return features

    def _extract_features(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        with enable_mixed_precision(x):
            return super().forward(x).float()


def build_convnet(
    shape: Sequence[int], rng: torch.Generator, spectral: bool
) -> tuple[nn.Module, int]:
    """Return strided convolutions plus a dense layer, and their feature count.

    `shape` is (C, H, W). `spectral` applies `SpectralNorm` to every layer.
    """
    config = CONVNET_CONFIG
    n_in, height, width = shape
    base = config.spectral_base_channels if spectral else config.base_channels
    weight_layers: list[nn.Linear | nn.Conv2d] = []
    while not weight_layers or height * width > config.max_final_pixels:
        n_out = min(base << len(weight_layers), config.max_channels)
        weight_layers.append(
            make_conv2d(n_in, n_out, rng, stride=2, gain=LEAKY_RELU_GAIN)
        )
        n_in = n_out
        height = ceil(height / 2)
        width = ceil(width / 2)
    weight_layers.append(make_linear(n_in * height * width, config.n_features, rng))
    layers: list[nn.Module] = []
    for layer in weight_layers:
        layers += [
            SpectralNorm(layer, rng) if spectral else layer,
            nn.LeakyReLU(LEAKY_RELU_SLOPE, inplace=True),
        ]
    layers.insert(-2, nn.Flatten())
    return ImageBackbone(*layers), config.n_features


def build_resnet(n_in: int, preset: str, rng: torch.Generator) -> tuple[nn.Module, int]:
    """Return a ResNet (He et al., 2016) with max pooling, and its feature count."""
    base, first_stride = RESNET_PRESETS[preset]
    layers = [_make_conv_block(n_in, base, rng, first_stride)]
    for n_out in 2 * base, 4 * base:
        layers += [
            _make_conv_block(n_out // 2, n_out, rng),
            nn.MaxPool2d(2, ceil_mode=True),
            _ResidualBlock(*(_make_conv_block(n_out, n_out, rng) for _ in range(2))),
        ]
    return ImageBackbone(*layers, _GlobalMaxPool()), n_out


def _make_conv_block(
    n_in: int, n_out: int, rng: torch.Generator, stride: int = 1
) -> nn.Module:
    convolution = make_conv2d(n_in, n_out, rng, stride=stride)
    return nn.Sequential(convolution, make_batch_norm(n_out), nn.ReLU(inplace=True))


class _ResidualBlock(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _GlobalMaxPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.amax((2, 3))

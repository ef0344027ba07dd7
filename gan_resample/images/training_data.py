"""The training images of a fit, and the networks and trainers built from them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..augmentation.training import (
    AugmentationTrainer,
    sample_training_subset,
)
from ..sampling.context import (
    CLASSIFIER_ROW_MULTIPLIER,
    FitContext,
    FitResult,
    TrainedModel,
    TrainingSubset,
)
from .adapters import BackboneAdapter
from .backbones import build_convnet, build_resnet
from .codec import ImageCodec, ImageEncoder, limit_size
from .defaults import (
    IMAGE_FIT_CONFIG,
    IMAGE_WARP_DEFAULTS,
)
from .layout import ImageLayout
from .lazy import ThumbnailReader
from .magnitude_search import search_magnitudes
from .transform import ImageAugmentation, RandomImageTransform
from .translation import IntegerTranslation
from .warp import ElasticWarp, ImageWarp


@dataclass(frozen=True)
class ImageTrainingData:
    """The images that a fit learns from, and factories for what depends on them."""

    context: FitContext
    subset: TrainingSubset
    layout: ImageLayout
    codec: ImageCodec
    #: None unless `X` is a Dataset.
    reader: ThumbnailReader | None

    @classmethod
    def from_context(cls, context: FitContext, for_classifier: bool) -> Self:
        """Sample the training images, and fit their codec."""
        is_long_fit = for_classifier or context.params.generator == "unet"
        row_multiplier = CLASSIFIER_ROW_MULTIPLIER if is_long_fit else 1
        layout = context.layout
        reader = None
        if isinstance(layout, ThumbnailReader):
            # A sampler must detect masks and sentinels, which antialiasing would blend.
            reader = replace(layout, antialias=for_classifier)
            subset = reader.sample_subset(context, row_multiplier)
            layout = ImageLayout(reader.shape, reader.shape, channels_first=True)
        else:
            row_bytes = context.table.estimate_row_bytes()
            subset = sample_training_subset(context, row_bytes, row_multiplier)
        codec = ImageCodec().fit(layout.to_channels_first(subset.table.to_numpy()))
        return cls(context, subset, layout, codec, reader)

    @property
    def is_grayscale(self) -> bool:
        """Whether the images have one channel, or three equal ones."""
        return self.codec.n_channels == 1 or self.codec.has_equal_rgb

    @property
    def uses_flow(self) -> bool:
        """Whether to generate with a rectified flow.

        In the time that a CPU has, an autoencoder learns grayscale images better.
        """
        params = self.context.params
        uses_autoencoder = self.is_grayscale and params.generator == "noise"
        return params.pretrains_generator and not uses_autoencoder

    def replace_context(self, **changes: Any) -> Self:
        """Return a copy with these fields of `context` replaced."""
        return replace(self, context=replace(self.context, **changes))

    def make_encoder(self, max_side: int = IMAGE_FIT_CONFIG.warp_side) -> ImageEncoder:
        """Return an encoder, which downscales only if no network is custom."""
        size = self.layout.size
        if not self.context.params.has_custom_network:
            size = limit_size(size, max_side)
        return ImageEncoder(self.codec, self.layout, size, self.codec.chunk_size)

    def make_noise_encoder(self) -> ImageEncoder:
        """Return the encoder for a generator from noise."""
        encoder = self.make_encoder(IMAGE_FIT_CONFIG.noise_side)
        chunk_size = min(encoder.chunk_size, IMAGE_FIT_CONFIG.noise_chunk_size)
        return replace(encoder, chunk_size=chunk_size)

    def encode_unlabeled(self, encoder: ImageEncoder) -> Tensor | None:
        """Return a bounded sample of the unlabeled images, encoded."""
        max_rows = self.reader.max_rows if self.reader else None
        return self.context.encode_unlabeled(
            replace(encoder, reader=self.reader), max_rows
        )

    def make_backbone(
        self, encoder: ImageEncoder, for_classifier: bool, network_name: str
    ) -> tuple[nn.Module, int]:
        """Return the backbone of the named network, and its feature count.

        With `for_classifier`, the classifier is the end product and is a ResNet.
        """
        params = self.context.params
        network = getattr(params, network_name)
        if isinstance(network, nn.Module):
            adapter = BackboneAdapter.from_codec(network, self.codec)
            x = self.subset.encode_rows(encoder, slice(2))[0]
            with torch.no_grad():
                return adapter, adapter(x.float()).shape[1]
        if network == "resnet" or (for_classifier and network_name == "classifier"):
            return build_resnet(self.codec.n_channels, network, self.context.rng)
        shape = self.codec.n_channels, *encoder.size
        spectral = params.generates_from_noise and not self.uses_flow
        return build_convnet(shape, self.context.rng, spectral)

    def make_warp(self, preserve_detail: bool) -> ImageWarp:
        """Return an untrained `ElasticWarp` or `IntegerTranslation`.

        The discriminator cannot detect interpolation artifacts finer than its own
        resolution. So with `preserve_detail`, larger images are only translated. So are
        color images, for which color transfer helps as much as an elastic warp.
        """
        low, high = self.codec.scaler.encode_bounds()
        is_intensity = torch.from_numpy(self.codec.is_intensity)
        size = self.layout.size
        is_small = limit_size(size, IMAGE_FIT_CONFIG.warp_side) == size
        if (
            self.context.params.generator == "warp"
            or not preserve_detail
            or (is_small and self.is_grayscale)
        ):
            rng = self.context.rng
            return ElasticWarp(low, high, is_intensity, rng, preserve_detail).eval()
        rows = slice(IMAGE_FIT_CONFIG.color_sample_count)
        x = self.subset.encode_rows(self.make_encoder(), rows)[0]
        return (
            IntegerTranslation(low, high, is_intensity, self.context.rng).fit(x).eval()
        )

    def build_warp_trainer(self, warp: ImageWarp) -> AugmentationTrainer:
        """Return the trainer of `warp`."""
        encoder = self.make_encoder()
        count = IMAGE_FIT_CONFIG.flip_samples_per_class
        rows = np.concatenate([rows[:count] for rows in self.subset.indices_by_class])
        return AugmentationTrainer(
            context=self.context,
            subset=self.subset,
            encoder=encoder,
            unlabeled_samples=self.encode_unlabeled(encoder),
            make_backbone=partial(self.make_backbone, encoder, False),
            defaults=IMAGE_WARP_DEFAULTS,
            transform=RandomImageTransform(warp),
            search_magnitudes=lambda scorer: search_magnitudes(
                warp, scorer, *self.subset.encode_rows(encoder, rows)
            ),
        )

    def make_fit_result(self, model: TrainedModel) -> FitResult:
        """Return a `model` with a trained warp, and its `augmentation_` attribute."""
        attributes = {"augmentation_": ImageAugmentation(model)}
        encoder = replace(model.encoder, reader=self.reader)
        device = self.context.trainer.device
        return model._replace(encoder=encoder, device=device), attributes

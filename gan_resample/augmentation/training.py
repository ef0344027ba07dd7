"""Adversarial training of a warp, and of a classifier on its augmented samples."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..nn.layers import SampleBuffer, load_warm_start_weights
from ..nn.objectives import BackboneFactory
from ..sampling.context import FitContext, RowEncoder, TrainedModel, TrainingSubset
from ..sampling.params import TrainingConfig
from ..sampling.plan import compute_class_cap
from ..training import (
    FIXED_GENERATOR_OPTIMIZER,
    BatchProvider,
    LabelSampler,
    TrainingStage,
)
from .label_preservation import LabelPreservationScorer, split_rows
from .transform import AugmentedSampleBuffer, RandomTransform


@dataclass(frozen=True)
class AugmentationConfig:
    """Hyperparameters of training on series and images."""

    #: A sampler gains little from more rows per class...
    max_rows_per_class: int = 2000
    #: ...or from more bytes of data in total.
    max_bytes: int = 2**28
    #: One row in this many is held out. With fewer, a small data set has no measurable
    #: skill for the magnitude search.
    held_out_every: int = 4
    #: Only classes with this many rows, or else the largest class, update the warp.
    min_gradient_class_size: int = 20
    #: A classifier memorizes a row that it sees in many more epochs than this.
    max_epochs: int = 50


AUGMENTATION_CONFIG = AugmentationConfig()


def sample_training_subset(
    context: FitContext, row_bytes: float, row_multiplier: int
) -> TrainingSubset:
    """Sample labeled rows, up to `row_multiplier` times the limits for a sampler."""
    return context.sample_subset(
        row_multiplier * AUGMENTATION_CONFIG.max_rows_per_class,
        row_multiplier * int(AUGMENTATION_CONFIG.max_bytes // row_bytes),
    )


@dataclass(frozen=True, kw_only=True)
class AugmentationTrainer:
    """Train a warp so that a few warped rows of each class resemble its other rows."""

    context: FitContext
    subset: TrainingSubset
    encoder: RowEncoder
    #: Encoded unlabeled rows.
    unlabeled_samples: Tensor | None
    make_backbone: BackboneFactory
    #: Values of the estimator's "auto" parameters.
    defaults: TrainingConfig
    #: The untrained warp, at magnitude 1.
    transform: RandomTransform
    #: Returns the transform at the magnitudes that preserve the labels.
    search_magnitudes: Callable[[LabelPreservationScorer], RandomTransform]

    def fit(self, max_iter: int | None = None) -> TrainedModel:
        """Train the warp, and return a model whose generator is the final transform.

        `max_iter` overrides the estimator's parameter, and is capped at the default.
        """
        context = self.context
        subset = self.subset
        transform = self.transform
        config = context.params.resolve_config(self.defaults)
        if max_iter is not None:
            config = replace(config, max_iter=min(max_iter, self.defaults.max_iter))
        objective = context.build_objective(
            self.make_backbone, config.class_loss_weight
        )
        if context.previous_fit:
            _load_warp_weights(transform.warp, context.previous_fit)
        masks = split_rows(
            subset.labels, subset.entity_ids, AUGMENTATION_CONFIG.held_out_every
        )
        sources, real, held_out = (
            subset.encode_rows(self.encoder, mask) for mask in masks
        )
        counts = subset.class_counts
        min_count = min(AUGMENTATION_CONFIG.min_gradient_class_size, counts.max())
        generator = AugmentedSampleBuffer(
            transform, SampleBuffer(*sources), torch.from_numpy(counts >= min_count)
        )
        batches = BatchProvider(
            SampleBuffer(*real),
            LabelSampler([1] * len(counts)),
            config.instance_noise,
            self.unlabeled_samples,
        )
        stage = config.build_stage(objective, generator, batches)
        history = context.trainer.train_stage(stage)
        if config.max_iter or context.previous_fit:
            with torch.no_grad():
                transform = self.search_magnitudes(
                    LabelPreservationScorer(objective.compute_class_logits, *held_out)
                )
        return TrainedModel(self.encoder, transform.eval(), objective, history)


def build_classifier_stage(
    context: FitContext,
    buffer: SampleBuffer,
    unlabeled_samples: Tensor | None,
    make_backbone: BackboneFactory,
    defaults: TrainingConfig,
    warp_trainer: AugmentationTrainer,
    max_epochs: int = AUGMENTATION_CONFIG.max_epochs,
) -> tuple[TrainingStage, Any]:
    """Return the stage that trains a classifier on `buffer`, and its fixed transform.

    The warp is trained first and separately, because its few sources would bias the
    classifier; a warm start reuses the previous one. In the returned stage, every row
    is both a real sample and a source. Batches are as balanced as possible while no
    class is seen for more than `max_epochs` epochs.
    """
    config = context.params.resolve_config(defaults)
    counts = warp_trainer.subset.class_counts
    max_total = 2 * config.batch_size * config.max_iter // max_epochs
    max_count = compute_class_cap(counts, counts.max(), max_total)
    label_sampler = LabelSampler(counts.clip(max=max_count).tolist())
    objective = context.build_objective(
        make_backbone, config.class_loss_weight, label_sampler.class_priors
    )
    if previous_fit := warp_trainer.context.previous_fit:
        # Reuse the magnitudes and weights, but with the statistics of the new data.
        transform = deepcopy(previous_fit.generator)
        transform.warp = warp_trainer.transform.warp
        _load_warp_weights(transform.warp, previous_fit)
    else:
        transform = warp_trainer.fit(config.max_iter).generator
    if unlabeled_samples is None:  # The discriminator only serves unlabeled rows.
        learning_rate = {"classifier": config.learning_rate["classifier"]}
        config = replace(config, learning_rate=learning_rate)
    batches = BatchProvider(
        buffer,
        label_sampler,
        config.instance_noise,
        unlabeled_samples,
        augment_unlabeled=transform,
    )
    generator = AugmentedSampleBuffer(transform, buffer)
    stage = config.build_stage(objective, generator, batches, FIXED_GENERATOR_OPTIMIZER)
    return stage, transform


def _load_warp_weights(warp: Any, previous_fit: TrainedModel) -> None:
    load_warm_start_weights(warp.params, previous_fit.generator.warp.params)

"""Fine-tune a pretrained classifier: a linear probe, then a short training run."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Any, cast

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, RidgeCV
from torch import Tensor, nn

from ..augmentation.layout import Shape
from ..augmentation.transform import AugmentedSampleBuffer
from ..nn.layers import SampleBuffer
from ..sampling.context import FitContext
from ..sampling.plan import subsample_by_class
from ..training import BatchProvider, TrainingStage
from ..training.device import activate_device
from .adapters import BackboneAdapter, is_frozen
from .defaults import IMAGE_FIT_CONFIG


@dataclass(frozen=True)
class FinetuningConfig:
    """Hyperparameters of the linear probe and of the input resolution."""

    #: The probe's inverse regularization strength, for features of total variance 1.
    probe_c: float = 5
    #: Images copied to the device at a time.
    chunk_size: int = 64
    #: The probe is skipped if the features would have more values than this.
    max_feature_values: int = 2**27
    #: Most networks are pretrained on large images and do poorly on small ones. Those
    #: may be upscaled to this side, a multiple of the common patch sizes...
    upscaled_side: int = 168
    #: ...if that is at least this factor.
    min_zoom: float = 1.5
    #: Above this factor, the time budget would allow only a few dozen fine-tuning
    #: steps, so the network is frozen.
    max_finetuned_zoom: float = 3
    #: Images used to select the zoom.
    zoom_sample_count: int = 200
    #: A linear head gains little from more real images per class...
    max_real_per_class: int = 1000
    #: ...or from more generated images in total.
    max_generated: int = 1000


FINETUNING_CONFIG = FinetuningConfig()


def prepare_finetuning(
    stage: TrainingStage, context: FitContext, x: Tensor, labels: Tensor
) -> TrainingStage:
    """Initialize the head from encoded images `x`, and return the stage to train."""
    config = FINETUNING_CONFIG
    backbone, head = cast(Any, stage.objective.classifier)
    if context.previous_fit:
        backbone.zoom = cast(Any, context.previous_fit.objective.classifier)[0].zoom
    if not stage.n_steps or len(x) * head.in_features > config.max_feature_values:
        return stage
    if not context.previous_fit:
        backbone.zoom = _select_zoom(backbone, head.in_features, x, labels, context)
    is_auto = not context.params.is_set("max_iter")
    area_ratio = prod(backbone.get_input_size(x)) / prod(x.shape[2:])
    if is_auto and area_ratio > config.max_finetuned_zoom**2:
        backbone.requires_grad_(False)
    x, labels = _subsample_images(x, labels, config.max_real_per_class, len(x), context)
    features = _extract_features(backbone, x.split(config.chunk_size), context)
    if not context.previous_fit:
        _fit_linear_probe(head, features.numpy(), labels.numpy())
    if is_frozen(backbone) and stage.batches.unlabeled_sampler is None:
        stage = _build_head_stage(stage, context, x, labels, features)
        # The head starts near its optimum, and a long run would overfit rare classes.
        n_steps = IMAGE_FIT_CONFIG.min_finetuning_steps
    else:
        # Upscaling must not lengthen the run; the probe has done most of the fitting.
        n_steps = ceil(stage.n_steps / area_ratio)
    return replace(stage, n_steps=n_steps) if is_auto else stage


def _build_head_stage(
    stage: TrainingStage,
    context: FitContext,
    x: Tensor,
    labels: Tensor,
    features: Tensor,
) -> TrainingStage:
    """Return a stage that trains only the head of a frozen network, on cached features.

    Those are the real `features`, and the features of one generated image for each
    image in a class-balanced sample of `x`.
    """
    backbone, head = cast(Any, stage.objective.classifier)
    count = FINETUNING_CONFIG.max_generated
    sources, source_labels = _subsample_images(x, labels, count, count, context)
    generator = stage.generator
    if isinstance(generator, AugmentedSampleBuffer):  # Use each source exactly once.
        inputs = sources.float()
        generator = generator.transform
    else:
        inputs = source_labels
    generated = (
        stage.batches.augment_batch(generator(chunk, context.rng), context.rng)
        for chunk in inputs.split(FINETUNING_CONFIG.chunk_size)
    )
    generated_features = _extract_features(backbone, generated, context)
    label_sampler = stage.batches.label_sampler
    objective = context.objective_factory(
        lambda _: (nn.Identity(), head.in_features),
        head.out_features,
        stage.objective.class_loss_weight,
        context.rng,
        label_sampler.class_priors,
    )
    objective.classifier = head
    return replace(
        stage,
        objective=objective,
        generator=SampleBuffer(generated_features, source_labels),
        batches=BatchProvider(SampleBuffer(features, labels), label_sampler, 0, None),
    )


def _subsample_images(
    x: Tensor, labels: Tensor, max_per_class: int, max_total: int, context: FitContext
) -> tuple[Tensor, Tensor]:
    seed = context.rng.initial_seed()
    rows = subsample_by_class(labels.numpy(), max_per_class, max_total, seed)
    return x[rows], labels[rows]


def _select_zoom(
    backbone: BackboneAdapter,
    n_features: int,
    x: Tensor,
    labels: Tensor,
    context: FitContext,
) -> float:
    """Return the upscaling factor whose features separate the classes best.

    This overwrites ``backbone.zoom`` with each candidate.
    """
    config = FINETUNING_CONFIG
    max_zoom = config.upscaled_side / prod(x.shape[2:]) ** 0.5
    if max_zoom < config.min_zoom:
        return 1
    count = config.zoom_sample_count
    x, labels = _subsample_images(x, labels, count, count, context)
    zoom_by_size: dict[Shape, float] = {}
    for zoom in max_zoom, min(max_zoom, config.max_finetuned_zoom), 1:
        backbone.zoom = zoom
        zoom_by_size[backbone.get_input_size(x)] = zoom
    errors: dict[float, float] = {}
    for zoom in zoom_by_size.values():
        backbone.zoom = zoom
        # A network with a fixed input size may raise any exception.
        with suppress(Exception):
            if errors or zoom > 1:
                chunks = x.split(config.chunk_size)
                features = _extract_features(backbone, chunks, context).numpy()
                if features.shape[1] == n_features:
                    errors[zoom] = _compute_loo_error(features, labels.numpy())
    return min(reversed(errors), key=errors.__getitem__, default=1)


def _compute_loo_error(features: np.ndarray, labels: np.ndarray) -> float:
    """Return the leave-one-out error of a ridge regression onto one-hot `labels`."""
    alphas = (features.var(0).sum() or 1) * np.logspace(-1, 1, 3)
    return -RidgeCV(alphas).fit(features, np.eye(labels.max() + 1)[labels]).best_score_


@torch.no_grad()
def _extract_features(
    backbone: nn.Module, chunks: Iterable[Tensor], context: FitContext
) -> Tensor:
    """Run `backbone` on the training device, and return the features on the CPU."""
    with activate_device(device := context.trainer.device):
        try:
            backbone.eval().to(device)
            return torch.cat([backbone(x.to(device).float()).cpu() for x in chunks])
        finally:
            backbone.cpu()


def _fit_linear_probe(
    head: nn.Linear, features: np.ndarray, labels: np.ndarray
) -> None:
    """Set `head` to a logistic regression, adjusted to a uniform class prior.

    The gradients of a random head would distort the features (Kumar et al., 2022).
    """
    mean = features.mean(0)
    scale = np.sqrt(features.var(0).sum()) or 1
    model = LogisticRegression(C=FINETUNING_CONFIG.probe_c, max_iter=1000)
    model.fit((features - mean) / scale, labels)
    weight = model.coef_ / scale
    bias = model.intercept_
    if len(weight) == 1:  # scikit-learn has one logit for two classes.
        weight = np.r_[-weight, weight] / 2
        bias = np.r_[-bias, bias] / 2
    bias = bias - weight @ mean - np.log(np.bincount(labels) / len(labels))
    head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})

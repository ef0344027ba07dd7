"""Default hyperparameters for tables, as functions of the size of the data."""

from dataclasses import dataclass

import numpy as np

from ..sampling.context import FitContext
from ..sampling.params import TrainingConfig


@dataclass(frozen=True)
class TabularConfig:
    """Hyperparameters of adversarial training on a table."""

    #: A sampler gains little from more training rows than this per class.
    max_rows_per_class: int = 5000
    #: The training subset of a wide table is limited to this many cells.
    max_cells: int = 4_000_000
    #: The (min, max) row limit of that subset, whatever the number of columns.
    row_limit_bounds: tuple[int, int] = (1000, 20_000)
    #: A two-class table up to this size gets the full noise. With more rows, a
    #: classifier can separate noise from real rows, so the noise shrinks in proportion.
    full_noise_rows: int = 4000
    #: A smaller two-class table gets more noise, as a kernel density estimate gets a
    #: wider bandwidth, by the square root of the ratio and up to this factor.
    max_noise_scale: float = 2
    #: With a lower noise scale, synthetic samples would be near-duplicates.
    min_noise_scale: float = 0.15
    #: The steps for two classes. They grow with the square root of the class count,
    #: because each class gets a smaller part of a batch.
    base_steps: int = 100
    #: The class count beyond which the steps no longer grow.
    max_scaled_classes: int = 50
    #: A smaller class is soon memorised and then ranked badly, so it gets fewer steps.
    full_training_rows: int = 400
    #: The lower bound on that reduction.
    min_step_fraction: float = 0.5
    #: The hidden width of the discriminator, and of a sampler's classifier.
    hidden_width: int = 64
    #: The hidden width of a classifier that is trained for prediction.
    predictor_width: int = 128
    #: The initial weights of both, as a multiple of 1 / sqrt(fan-in).
    weight_gain: float = 0.6
    #: A batch this large costs little more than a small one.
    batch_size: int = 256


TABULAR_CONFIG = TabularConfig()
# The generator has only a few bounded weights, so it tolerates a high learning rate.
TABULAR_LEARNING_RATES = {"generator": 0.03, "discriminator": 5e-3, "classifier": 5e-3}


def compute_noise_scale(context: FitContext) -> float:
    """Return the multiplier of the perturbation noise.

    It falls with the row count, and with the class count, because classes that have
    many neighbours have narrower margins.
    """
    ratio = TABULAR_CONFIG.full_noise_rows / len(context.table)
    scale = min(1, ratio)
    # A teacher sets its student's variance, which should stay near that of the class.
    if (
        ratio > 1
        and len(context.classes) == 2
        and not context.params.generates_from_noise
    ):
        scale = min(ratio**0.5, TABULAR_CONFIG.max_noise_scale)
    scale /= max(len(context.classes) - 1, 1) ** 0.5
    return max(scale, TABULAR_CONFIG.min_noise_scale)


def make_sampler_defaults(
    context: FitContext, class_counts: np.ndarray
) -> TrainingConfig:
    """Return the values of the "auto" parameters of a sampler."""
    size_ratio = class_counts.min() / TABULAR_CONFIG.full_training_rows
    step_fraction = np.clip(size_ratio**0.5, TABULAR_CONFIG.min_step_fraction, 1)
    return TrainingConfig(
        max_iter=int(step_fraction * _count_steps(len(class_counts))),
        batch_size=TABULAR_CONFIG.batch_size,
        learning_rate=TABULAR_LEARNING_RATES,
        # Near-duplicates make a downstream classifier memorise ambiguous rows, so the
        # lower the noise, the more the high-confidence rows are upweighted.
        class_loss_weight=5.5 - 2 * min(compute_noise_scale(context), 1),
        # In standard deviations. It delays memorisation by the other networks.
        instance_noise=0.25,
    )


def make_classifier_defaults(n_classes: int) -> TrainingConfig:
    """Return the values of the "auto" parameters of a classifier.

    Its predictions are the output, so it trains for longer and at a lower rate.
    """
    return TrainingConfig(
        max_iter=4 * _count_steps(n_classes),
        batch_size=TABULAR_CONFIG.batch_size,
        learning_rate=TABULAR_LEARNING_RATES | {"classifier": 2e-3},
        class_loss_weight=1,
        instance_noise=0.3,
    )


def _count_steps(n_classes: int) -> int:
    class_ratio = min(n_classes, TABULAR_CONFIG.max_scaled_classes) / 2
    return int(TABULAR_CONFIG.base_steps * class_ratio**0.5)

"""The training loop, shared by all objectives, modalities and devices."""

from .batches import BatchProvider, LabelSampler
from .optimizer import ADVERSARIAL_OPTIMIZER, FIXED_GENERATOR_OPTIMIZER, OptimizerConfig
from .stage import TrainingStage
from .step import TrainingStep
from .trainer import LossHistory, Trainer

__all__ = [
    "ADVERSARIAL_OPTIMIZER",
    "FIXED_GENERATOR_OPTIMIZER",
    "BatchProvider",
    "LabelSampler",
    "LossHistory",
    "OptimizerConfig",
    "Trainer",
    "TrainingStage",
    "TrainingStep",
]

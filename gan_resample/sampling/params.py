"""The estimator's parameters, and the training configuration resolved from them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from ..nn.objectives import GANObjective
from ..training import (
    ADVERSARIAL_OPTIMIZER,
    BatchProvider,
    OptimizerConfig,
    TrainingStage,
)

#: The "auto" learning rate of a custom network, low because it may be pre-trained.
CUSTOM_NETWORK_LEARNING_RATE = 2e-4
#: The parameters that accept a custom `nn.Module`.
NETWORK_NAMES = ("generator", "discriminator", "classifier")
#: The parameters that apply to tables only.
TABULAR_PARAMS = ("categorical_features", "numeric_features")


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """A concrete value for each training parameter that can be "auto"."""

    max_iter: int
    batch_size: int
    #: The peak learning rate by network name.
    learning_rate: dict[str, float]
    class_loss_weight: float
    instance_noise: float

    def build_stage(
        self,
        objective: GANObjective,
        generator: nn.Module,
        batches: BatchProvider,
        optimizer: OptimizerConfig = ADVERSARIAL_OPTIMIZER,
    ) -> TrainingStage:
        """Return a stage with this step count, batch size and learning rates."""
        return TrainingStage(
            objective=objective,
            generator=generator,
            batches=batches,
            n_steps=int(self.max_iter),
            batch_size=int(self.batch_size),
            learning_rates=self.learning_rate,
            optimizer=optimizer,
        )


@dataclass(frozen=True, kw_only=True)
class EstimatorParams:
    """The estimator parameters that the modalities read, under their public names."""

    categorical_features: Any = "auto"
    numeric_features: Any = "auto"
    constraints: Any = None
    image_shape: Any = None
    channel_axis: int | str = "auto"
    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: Any = "auto"
    class_loss_weight: float | str = "auto"
    instance_noise: float | str = "auto"
    generator: Any = "auto"
    discriminator: Any = "auto"
    classifier: Any = "auto"

    @property
    def has_custom_network(self) -> bool:
        """Whether any of `NETWORK_NAMES` is an `nn.Module`."""
        return any(isinstance(getattr(self, name), nn.Module) for name in NETWORK_NAMES)

    @property
    def generates_from_noise(self) -> bool:
        """Whether `generator` is "noise", "unet", "paper" or a custom network."""
        return self.generator not in ("auto", "warp")

    @property
    def uses_regularization(self) -> bool:
        """Whether to add augmentation and FixMatch, which the papers do not use."""
        return self.instance_noise != 0 and self.generator != "paper"

    @property
    def pretrains_generator(self) -> bool:
        """Whether a built-in generator from noise starts without a discriminator."""
        return self.generator in ("noise", "unet") and self.uses_regularization

    def is_set(self, name: str) -> bool:
        """Return whether the parameter `name` differs from its default."""
        value = getattr(self, name)
        default = getattr(EstimatorParams, name)
        # Compare the types first, because `value` may be an array.
        return not (isinstance(value, type(default)) and value == default)

    def check_unset(self, modality: str, *names: str) -> None:
        """Raise ValueError if any of `names`, which `modality` does not use, is set."""
        for name in filter(self.is_set, names):
            raise ValueError(
                f"{name} does not apply to {modality}, which is how X was read. Leave "
                f"it at {getattr(EstimatorParams, name)!r}, or pass modality or "
                "image_shape."
            )

    def resolve_config(self, defaults: TrainingConfig) -> TrainingConfig:
        """Return `defaults`, overridden by each parameter that is not "auto"."""
        overrides = {
            name: getattr(self, name) for name in vars(defaults) if self.is_set(name)
        }
        requested = overrides.pop("learning_rate", {})
        learning_rates = {}
        for name, default in defaults.learning_rate.items():
            if isinstance(getattr(self, name), nn.Module):
                default = CUSTOM_NETWORK_LEARNING_RATE
            learning_rates[name] = float(
                requested.get(name, default)
                if isinstance(requested, Mapping)
                else requested
            )
        return replace(defaults, learning_rate=learning_rates, **overrides)

"""The immutable description of a training stage."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import nn

from ..nn.objectives import GANObjective
from .batches import BatchProvider
from .early_stopping import ValidationResult
from .optimizer import ADVERSARIAL_OPTIMIZER, OptimizerConfig


@dataclass(frozen=True, kw_only=True)
class TrainingStage:
    """The networks, data and hyperparameters of one run of the training loop."""

    objective: GANObjective
    #: Maps (labels, rng) to one fake sample per label.
    generator: nn.Module
    batches: BatchProvider
    n_steps: int
    batch_size: int
    #: The peak learning rate by network name. A network without an entry is frozen.
    learning_rates: Mapping[str, float]
    optimizer: OptimizerConfig = ADVERSARIAL_OPTIMIZER
    #: Maps (labels, rng) to per-sample losses, whose mean adds to the generator loss.
    penalty: nn.Module | None = None
    #: Returns the generator's held-out loss. If it is set, training can stop early.
    validate: Callable[[], ValidationResult] | None = None

    @property
    def modules(self) -> nn.Module:
        """A container of all modules that must be moved to the device."""
        modules = (self.generator, self.objective, self.batches, self.penalty)
        return nn.ModuleList(module for module in modules if module is not None)

    @property
    def trainable_networks(self) -> dict[str, nn.Module]:
        """The networks that this stage trains, by name and in update order."""
        networks = dict(self.objective.named_children())
        if any(weight.requires_grad for weight in self.generator.parameters()):
            networks["generator"] = self.generator
        return {
            name: network
            for name, network in networks.items()
            if name in self.learning_rates
        }

"""An optimizer whose state and learning rate are on the device of its weights."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """The optimizer's hyperparameters, apart from the learning rates."""

    #: The decay rate of the first moment, which is Adam's beta1.
    momentum: float
    #: The decoupled weight decay.
    weight_decay: float
    #: Whether Muon updates the weight matrices. AdamW updates all other weights.
    use_muon: bool = False


@dataclass(frozen=True)
class MuonConfig:
    """Hyperparameters of Muon (Jordan et al., 2024)."""

    #: A matrix with fewer rows or columns, such as that of a head, is left to AdamW.
    min_side: int = 16
    #: Muon's step in the spectral norm, as a multiple of AdamW's learning rate.
    learning_rate_factor: float = 6
    #: The published coefficients of x, x**3 and x**5 in a Newton-Schulz iteration.
    coefficients: tuple[float, float, float] = 3.4445, -4.775, 2.0315
    iteration_count: int = 5
    #: Lower bound on a matrix's norm, for a gradient of zero.
    min_norm: float = 1e-12


MUON_CONFIG = MuonConfig()
#: For adversarial training, in which momentum makes the networks overshoot.
ADVERSARIAL_OPTIMIZER = OptimizerConfig(momentum=0.0, weight_decay=0.0)
#: For a frozen generator, against which the other networks overfit without decay.
FIXED_GENERATOR_OPTIMIZER = OptimizerConfig(momentum=0.9, weight_decay=0.2)


class FunctionalOptimizer:
    """Fused AdamW (Loshchilov and Hutter, 2019), optionally with Muon for matrices.

    The classes in `torch.optim` import the compiler stack, which takes seconds, and
    their Muon takes no convolutions and computes in bfloat16, which most CPUs emulate.
    """

    def __init__(self, network: nn.Module, config: OptimizerConfig) -> None:
        self.config = config
        self.weights: list[Tensor] = [
            weight for weight in network.parameters() if weight.requires_grad
        ]
        #: The first moment, the second moment and the step count of each weight.
        self.states = [
            (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for weight in self.weights
        ]

    def step(self, loss: Tensor, learning_rate: Tensor) -> None:
        """Backpropagate `loss`, and update the weights that it depends on.

        `learning_rate` is a tensor, so that it can change between replays of a graph.
        """
        self.clear_gradients()
        loss.backward(inputs=self.weights)
        entries = []
        for weight, state in zip(self.weights, self.states, strict=True):
            if weight.grad is None:
                continue
            if self.config.use_muon and _is_large_matrix(weight):
                self._apply_muon(weight, weight.grad, state[0], learning_rate)
            else:
                entries.append((weight, weight.grad, *state))
        weights, gradients, first_moments, second_moments, step_counts = map(
            list, zip(*entries, strict=True)
        )
        with torch.no_grad():
            adamw(
                weights,
                gradients,
                first_moments,
                second_moments,
                [],
                step_counts,
                fused=True,
                amsgrad=False,
                beta1=self.config.momentum,
                beta2=0.99,
                lr=learning_rate,
                weight_decay=self.config.weight_decay,
                eps=1e-8,
                maximize=False,
            )

    def clear_gradients(self) -> None:
        """Release the gradient of every weight."""
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def _apply_muon(
        self, weight: Tensor, gradient: Tensor, average: Tensor, learning_rate: Tensor
    ) -> None:
        """Update `average`, and step along the orthogonalized Nesterov momentum."""
        average.lerp_(gradient, 1 - self.config.momentum)
        direction = gradient.lerp(average, self.config.momentum)
        update = orthogonalize_matrix(direction.flatten(1)).reshape(weight.shape)
        update = update.add(weight, alpha=self.config.weight_decay)
        weight.addcmul_(update, learning_rate, value=-MUON_CONFIG.learning_rate_factor)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved to about 1."""
    if matrix.shape[0] > matrix.shape[1]:  # The smaller Gram matrix is cheaper.
        return orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = MUON_CONFIG.coefficients
    matrix = matrix / matrix.norm().clamp(min=MUON_CONFIG.min_norm)
    for _ in range(MUON_CONFIG.iteration_count):
        gram = matrix @ matrix.T
        polynomial = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
        matrix = matrix.addmm(polynomial, matrix, beta=linear)
    return matrix


def _is_large_matrix(weight: Tensor) -> bool:
    """Return whether `weight` has enough outputs, and inputs per output, for Muon."""
    return weight.ndim > 1 and (
        min(len(weight), weight.numel() // len(weight)) >= MUON_CONFIG.min_side
    )

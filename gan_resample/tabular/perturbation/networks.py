"""The network that perturbs real rows, and the backbone of the other networks."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...nn.layers import (
    ClassIndexSampler,
    NamedInputLinear,
    make_parameter,
    sample_bernoulli,
    sample_normal,
    sample_uniform,
    to_one_hot,
)


@dataclass(frozen=True)
class PerturbationNetworkConfig:
    """Hyperparameters of `NoiseScales` and `PerturbationNetwork`."""

    #: Bounds the log of a column's learned noise multiplier, so that no column freezes.
    max_log_noise: float = 0.7
    #: The same bound for a group's swap probability.
    max_log_swap: float = 1.5
    #: The weight of the difference of two same-class rows, which has their covariance.
    difference_weight: float = 0.35
    #: The weight of isotropic noise, which adds directions that a small class lacks.
    isotropic_weight: float = 0.12
    #: The second row of a difference is one of this many neighbours of the first. Two
    #: random rows could be in different clusters, and the noise would bridge them.
    neighbor_count: int = 3
    #: A neighbour is the nearest of this many random rows, which avoids a k-NN search.
    neighbor_candidates: int = 4


PERTURBATION_NETWORK_CONFIG = PerturbationNetworkConfig()


class SourceTensors(NamedTuple):
    """The encoded real rows, and the limits on their perturbation."""

    #: (n_rows, n_features), starting with the normal scores of the perturbed columns.
    features: Tensor
    labels: Tensor
    #: (n_rows, n_perturbed): which of those scores may change in each row.
    perturbable_mask: Tensor
    #: (n_classes, n_perturbed): the range of the scores in each class.
    min_scores: Tensor
    max_scores: Tensor
    #: The swap group of each remaining feature, or n_groups if it is never swapped.
    feature_groups: Tensor
    #: (n_rows, n_groups): an ID of the missing-value pattern, which a swap must keep.
    missing_patterns: Tensor


class NoiseScales(nn.Module):
    """The generator's weights: per class, a multiplier for each column and swap group.

    The multipliers are normalised, so they only allocate a fixed noise budget. The
    discriminator is trained on the very rows that are perturbed, so a learned budget
    would collapse to zero and yield copies.
    """

    def __init__(
        self, perturbed_columns: list[int], swap_groups: list[list[int]], n_classes: int
    ) -> None:
        super().__init__()
        self.noise, self.swaps = (
            NamedInputLinear(keys, make_parameter(0, n_classes, len(keys)))
            for keys in (perturbed_columns, [group[0] for group in swap_groups])
        )

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return the multipliers of the noise (mean square 1) and swaps (mean 1)."""
        noise = (
            PERTURBATION_NETWORK_CONFIG.max_log_noise * self.noise.weight.tanh()
        ).exp()
        swaps = (
            PERTURBATION_NETWORK_CONFIG.max_log_swap * self.swaps.weight.tanh()
        ).exp()
        return (
            noise / noise.square().mean(1, keepdim=True).sqrt(),
            swaps / swaps.mean(1, keepdim=True),
        )


class PerturbationNetwork(nn.Module):
    """Samples a real row of the requested class, the source, and perturbs it.

    Its normal scores get noise with the class's covariance. Some groups of categorical
    columns are swapped for those of a second row of the class, the donor. The learned
    `scales` allocate both among the columns, and `noise_scale` multiplies both.

    Every field of `SourceTensors` becomes a buffer of the same name.
    """

    features: Tensor
    labels: Tensor
    perturbable_mask: Tensor
    min_scores: Tensor
    max_scores: Tensor
    feature_groups: Tensor
    missing_patterns: Tensor

    def __init__(
        self,
        sources: SourceTensors,
        scales: NoiseScales,
        noise_scale: float,
        rng: torch.Generator,
    ) -> None:
        super().__init__()
        for name, tensor in sources._asdict().items():
            self.register_buffer(name, tensor)
        self.scales = scales
        self.noise_scale = noise_scale
        self.n_perturbed = self.min_scores.shape[1]
        self.n_groups = self.missing_patterns.shape[1]
        self.index_sampler = ClassIndexSampler(self.labels)
        #: (n_rows, n_perturbed): a contiguous copy of the leading features.
        self.scores = nn.Buffer(self.features[:, : self.n_perturbed].contiguous())
        neighbors = [
            self._sample_neighbors(rng)
            for _ in range(PERTURBATION_NETWORK_CONFIG.neighbor_count)
        ]
        #: (n_rows, neighbor_count): the indices of nearby rows of the same class.
        self.neighbors = nn.Buffer(torch.stack(neighbors, 1))

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        """Return the features of a synthetic row for each label."""
        sources, donors = self.index_sampler(labels.repeat(2), rng).view(2, -1)
        scores, swap_mask = self.perturb_rows(sources, donors, rng)
        source_features, donor_features = (
            self.features.index_select(0, rows)[:, self.n_perturbed :]
            for rows in (sources, donors)
        )
        is_swapped = swap_mask @ to_one_hot(self.feature_groups, self.n_groups).T
        return torch.cat([scores, source_features.lerp(donor_features, is_swapped)], 1)

    def sample_real(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        """Return the features of a real row for each label."""
        return self.features.index_select(0, self.index_sampler(labels, rng))

    def perturb_rows(
        self,
        sources: Tensor,
        donors: Tensor,
        rng: torch.Generator,
        factors: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Sample one perturbation of each row in `sources`.

        Parameters
        ----------
        sources, donors : Tensor of shape (n,)
            Indices of real rows.
        rng : torch.Generator
        factors : Tensor of shape (n or 1, n_perturbed + n_groups), optional
            Multiplies each column's noise, and then each group's swap probability.

        Returns
        -------
        scores : Tensor of shape (n, n_perturbed)
        swap_mask : Tensor of shape (n, n_groups)
            1 where the group comes from the donor, and otherwise 0.
        """
        labels = self.labels.index_select(0, sources)
        source_scores = self.scores.index_select(0, sources)
        noise_scales, swap_scales = (_select_rows(x, labels) for x in self.scales())
        if factors is not None:
            noise_scales = noise_scales * factors[:, : self.n_perturbed]
            swap_scales = swap_scales * factors[:, self.n_perturbed :]
        noise = self._sample_noise(labels, rng)
        scores = source_scores.addcmul(noise_scales, noise, value=self.noise_scale)
        scores = self._reflect_scores(scores, labels)
        # Swaps weaken the dependence between columns, so a row has about one at most.
        swap_probability = min(self.noise_scale, 1) / max(self.n_groups, 2)
        can_swap = self.missing_patterns[sources] == self.missing_patterns[donors]
        return (
            scores.where(self.perturbable_mask.index_select(0, sources), source_scores),
            sample_bernoulli(swap_probability * swap_scales * can_swap, rng),
        )

    def _sample_neighbors(self, rng: torch.Generator) -> Tensor:
        """Return, for each row, the nearest of a few other random rows of its class."""
        count = PERTURBATION_NETWORK_CONFIG.neighbor_candidates
        candidates = self.index_sampler(self.labels.repeat(count), rng).view(count, -1)
        distances = torch.stack(
            [
                self.scores.index_select(0, rows).sub_(self.scores).norm(dim=1)
                for rows in candidates
            ]
        )
        all_rows = torch.arange(len(self.labels))
        distances[candidates == all_rows] = torch.inf
        return candidates[distances.argmin(0), all_rows]

    def _sample_noise(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        """Return noise with each class's covariance, without forming that matrix."""
        count = PERTURBATION_NETWORK_CONFIG.neighbor_count
        first = self.index_sampler(labels, rng)
        choices = (count * sample_uniform(rng, len(first), like=first)).long()
        second = self.neighbors.take(count * first + choices)
        noise = self.scores.index_select(0, first)
        noise -= self.scores.index_select(0, second)
        noise *= PERTURBATION_NETWORK_CONFIG.difference_weight
        isotropic = sample_normal(rng, *noise.shape, like=noise)
        return noise.add_(isotropic, alpha=PERTURBATION_NETWORK_CONFIG.isotropic_weight)

    def _reflect_scores(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Reflect `scores` into their class's range; clipping adds point masses."""
        periods = 2 * (self.max_scores - self.min_scores).clamp(min=1e-6)
        periods = periods.index_select(0, labels)
        minima = self.min_scores.index_select(0, labels)
        offsets = scores - minima
        cycles = (offsets.detach() / periods).round_()
        return offsets.addcmul_(periods, cycles, value=-1).abs().add_(minima)


def _select_rows(weights: Tensor, labels: Tensor) -> Tensor:
    """Return ``weights[labels]``, with a deterministic backward pass on CUDA."""
    if weights.requires_grad:
        return to_one_hot(labels, len(weights)) @ weights
    return weights.index_select(0, labels)

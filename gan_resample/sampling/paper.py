"""``generator="paper"`` for tables and vectors: an MLP G(z, y), trained adversarially.

Neither paper has an experiment on such data, so the architecture is this library's.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ..data.containers import Table
from ..data.inputs import as_table
from ..nn.layers import (
    NamedInputLinear,
    SampleBuffer,
    build_mlp,
    load_warm_start_weights,
    sample_normal,
    sample_uniform,
    to_one_hot,
)
from ..training import BatchProvider, LabelSampler
from .constraints import Constraints
from .context import FitContext, RowEncoder, TrainedModel, TrainingSubset
from .generators import SampleGenerator
from .params import TrainingConfig
from .plan import SamplingPlan
from .rejection import resample_rejected


@dataclass(frozen=True)
class PaperConfig:
    """Hyperparameters of `ConditionalMLP` and `PaperGenerator`."""

    latent_dim: int = 32
    #: The width of both hidden layers of every network.
    hidden_width: int = 128
    #: Scales the one-hot label, so that the noise does not dominate it.
    label_gain: float = 4
    #: The Gumbel-softmax temperature. A lower one gives gradients of higher variance.
    temperature: float = 0.5
    #: The candidates per rejection round. A chunk has at most this many rows.
    chunk_size: int = 2048
    #: Enough rounds for constraints that accept 2 % of the candidates.
    max_rounds: int = 100


PAPER_CONFIG = PaperConfig()
#: The batch size and the classifier's rate are RegCGAN's. Its other rates and its
#: 30,000 steps are for convolutional networks, and an MLP needs far fewer steps.
PAPER_MLP_DEFAULTS = TrainingConfig(
    max_iter=600,
    batch_size=100,
    learning_rate={"generator": 2e-3, "discriminator": 2e-3, "classifier": 3e-3},
    class_loss_weight=1,
    instance_noise=0,
)


class InvertibleEncoder(RowEncoder, Protocol):
    """An encoder whose features can be converted back to rows."""

    @property
    def template(self) -> Table:
        """Defines the container type and the dtypes of decoded rows."""

    @property
    def feature_keys(self) -> Sequence[Hashable]:
        """The name of each feature, by which a warm start matches weights."""

    @property
    def group_sizes(self) -> Sequence[int]:
        """The sizes of the one-hot groups, which follow all continuous features."""

    def decode_rows(
        self, features: np.ndarray, plan: SamplingPlan, rng: np.random.Generator
    ) -> Any:
        """Return the rows of `plan`, given their `features`."""


class ConditionalMLP(nn.Module):
    """G(z, y): maps noise and a label to the features of `encoder`.

    One-hot groups are sampled by straight-through Gumbel-softmax (Jang et al., 2017).
    """

    def __init__(
        self, encoder: InvertibleEncoder, n_classes: int, rng: torch.Generator
    ) -> None:
        super().__init__()
        self.n_classes = n_classes
        self.hidden = build_mlp(
            range(PAPER_CONFIG.latent_dim + n_classes), PAPER_CONFIG.hidden_width, rng
        )
        width = PAPER_CONFIG.hidden_width
        weight = sample_normal(rng, width, len(encoder.feature_keys)) / width**0.5
        # It is applied transposed, so that a warm start matches the outputs by name.
        self.output = NamedInputLinear(encoder.feature_keys, nn.Parameter(weight))
        self.n_groups = len(encoder.group_sizes)
        sizes = torch.tensor(encoder.group_sizes, dtype=torch.int64)
        #: The group index of each one-hot feature.
        self.groups = nn.Buffer(torch.repeat_interleave(sizes), persistent=False)

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        noise = sample_normal(rng, len(labels), PAPER_CONFIG.latent_dim, like=labels)
        one_hot = PAPER_CONFIG.label_gain * to_one_hot(labels, self.n_classes)
        x = self.hidden(torch.cat([noise, one_hot], 1)) @ self.output.weight
        if not self.n_groups:
            return x
        continuous, logits = x.tensor_split([-len(self.groups)], 1)
        return torch.cat([continuous, self._sample_one_hot(logits, rng)], 1)

    def _sample_one_hot(self, logits: Tensor, rng: torch.Generator) -> Tensor:
        """Sample all groups at once. The gradient is that of each group's softmax."""
        uniform = sample_uniform(rng, *logits.shape, like=logits).clamp(min=1e-20)
        logits = (logits - (-uniform.log()).log()) / PAPER_CONFIG.temperature
        maxima = logits.new_zeros(len(logits), self.n_groups).scatter_reduce(
            1,
            self.groups.expand_as(logits),
            logits.detach(),
            "amax",
            include_self=False,
        )
        logits = logits - maxima.index_select(1, self.groups)
        exponentials = logits.exp()
        membership = to_one_hot(self.groups, self.n_groups)
        softmax = exponentials / (exponentials @ membership @ membership.T)
        return (logits == 0) + (softmax - softmax.detach())


def train_paper_model(
    context: FitContext, subset: TrainingSubset, encoder: InvertibleEncoder
) -> TrainedModel:
    """Train a `ConditionalMLP` by the estimator's objective, on balanced batches."""
    config = context.params.resolve_config(PAPER_MLP_DEFAULTS)
    n_classes = len(context.classes)
    network = ConditionalMLP(encoder, n_classes, context.rng)
    if context.previous_fit:
        load_warm_start_weights(network, context.previous_fit.generator)
    objective = context.build_objective(
        lambda _: (
            build_mlp(encoder.feature_keys, PAPER_CONFIG.hidden_width, context.rng),
            PAPER_CONFIG.hidden_width,
        ),
        config.class_loss_weight,
    )
    batches = BatchProvider(
        SampleBuffer(*subset.encode_rows(encoder)),
        LabelSampler([1] * n_classes),
        config.instance_noise,
        context.encode_unlabeled(encoder),
    )
    stage = config.build_stage(objective, network, batches)
    return TrainedModel(encoder, network, objective, context.trainer.train_stage(stage))


class PaperGenerator(SampleGenerator):
    """Decode the samples of a `ConditionalMLP`. Only `constraints` can reject one."""

    def __init__(self, model: TrainedModel, constraints: Constraints | None) -> None:
        super().__init__(model.encoder.template, PAPER_CONFIG.chunk_size)
        self.model = model
        self.constraints = constraints
        self.is_thread_safe = not constraints

    def generate_chunk(self, plan: SamplingPlan) -> Any:
        rng = np.random.default_rng(plan.seeds[0])
        if not (constraints := self.constraints):
            return self._generate_candidates(plan, rng)
        accepted_rows: list[Any] = []
        accepted_indices: list[int] = []

        def resample_rows(indices: np.ndarray, round_index: int) -> np.ndarray:
            """Draw several candidates per row, and keep the first valid one."""
            repeated = np.resize(indices, self.chunk_size)
            rows = self._generate_candidates(plan[repeated], rng)  # type: ignore[index]
            valid = np.flatnonzero(constraints.check_rows(rows))
            accepted, first = np.unique(repeated[valid], return_index=True)
            accepted_rows.append(as_table(rows).take_rows(valid[first]).native)
            accepted_indices.extend(accepted)
            return ~np.isin(indices, accepted)

        rejected = resample_rejected(
            np.arange(len(plan)), resample_rows, range(PAPER_CONFIG.max_rounds)
        )
        if len(rejected):
            raise ValueError(
                f"generator='paper': {len(rejected):,} of {len(plan):,} samples still "
                f"violate constraints after {PAPER_CONFIG.max_rounds} rejection "
                "rounds. Increase max_iter, or pass generator='auto', which perturbs "
                "valid rows."
            )
        rows = self.template.take_rows(rejected).append_rows(accepted_rows, len(plan))
        return as_table(rows).take_rows(np.argsort(accepted_indices)).native

    def _generate_candidates(self, plan: SamplingPlan, rng: np.random.Generator) -> Any:
        """Return an unchecked row for each row of `plan`."""
        # Not `plan.make_rng`: torch ignores the high bits, which a table's seeds need.
        torch_rng = torch.Generator().manual_seed(int(rng.integers(2**32)))
        features = self.model.generator(torch.from_numpy(plan.labels), torch_rng)
        return self.model.encoder.decode_rows(features.numpy(), plan, rng)

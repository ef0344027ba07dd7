"""Adversarial training on a table, and the fit of the perturbation generator."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...nn.layers import build_mlp, load_warm_start_weights
from ...sampling.constraints import Constraints
from ...sampling.context import FitContext, TrainedModel, TrainingSubset
from ...sampling.params import TrainingConfig
from ...training import BatchProvider, LabelSampler, LossHistory, TrainingStage
from ...training.batches import RandomTensorFunction
from ..defaults import TABULAR_CONFIG, compute_noise_scale, make_sampler_defaults
from ..encoder import TabularEncoder
from ..filtering.rejection import RejectionFilter
from ..relations.determined_sets import find_determined_sets
from ..schema.table_schema import TableSchema
from .category_sampler import CategorySampler
from .generator import TabularPerturbationGenerator
from .networks import NoiseScales, PerturbationNetwork
from .numeric_decoder import NumericDecoder


def fit_perturbation_generator(
    context: FitContext,
    subset: TrainingSubset,
    schema: TableSchema,
    constraints: Constraints | None,
) -> tuple[TabularPerturbationGenerator, TrainedModel]:
    """Learn the noise scales, the ranking of the sources and the rejection filter.

    This records the determined sets and the category blocks in `schema`.
    """
    if determined_sets := find_determined_sets(schema):
        schema.set_determined_sets(determined_sets)
    encoder = TabularEncoder(is_anonymous=True).fit(schema)
    category_sampler = CategorySampler(schema).fit(context, subset)
    schema.set_donor_blocks(
        [block.columns for block in category_sampler.blocks],
        {j for block in category_sampler.blocks for j in block.anchors},
    )
    decoder = NumericDecoder(schema).fit()
    network = build_perturbation_network(context, decoder, encoder)
    defaults = make_sampler_defaults(context, subset.class_counts)
    stage = build_adversarial_stage(
        context, encoder, network.sample_real, network, defaults
    )
    rejection_filter = RejectionFilter(schema)
    filter_rng = np.random.default_rng(context.rng.initial_seed())
    with rejection_filter.fit_in_background(filter_rng):
        history, logits = _train_with_snapshot(
            context, stage, network.features, defaults.max_iter
        )
    generator = TabularPerturbationGenerator(
        subset,
        encoder.chunk_size,
        network,
        decoder,
        category_sampler,
        rejection_filter,
        constraints,
    )
    generator.fit(logits, stage.objective.class_loss_weight, context.rng)
    return generator, TrainedModel(None, network.scales, stage.objective, history)


def build_perturbation_network(
    context: FitContext, decoder: NumericDecoder, encoder: TabularEncoder
) -> PerturbationNetwork:
    """Return the network, with the noise scales of the previous fit if there is one."""
    schema = decoder.schema
    scales = NoiseScales(
        schema.perturbed_columns, schema.swap_groups, len(context.classes)
    )
    if context.previous_fit:
        load_warm_start_weights(scales, context.previous_fit.generator)
    sources = decoder.build_source_tensors(encoder)
    return PerturbationNetwork(
        sources, scales, compute_noise_scale(context), context.rng
    )


def build_adversarial_stage(
    context: FitContext,
    encoder: TabularEncoder,
    sample_real: RandomTensorFunction,
    generator: nn.Module,
    defaults: TrainingConfig,
    classifier_width: int = TABULAR_CONFIG.hidden_width,
) -> TrainingStage:
    """Return a training stage for the estimator's objective, on balanced batches."""
    config = context.params.resolve_config(defaults)

    def make_backbone(network_name: str) -> tuple[nn.Module, int]:
        is_classifier = network_name == "classifier"
        width = classifier_width if is_classifier else TABULAR_CONFIG.hidden_width
        gain = TABULAR_CONFIG.weight_gain
        return build_mlp(encoder.feature_keys, width, context.rng, gain), width

    objective = context.build_objective(make_backbone, config.class_loss_weight)
    batches = BatchProvider(
        sample_real,
        LabelSampler([1] * len(context.classes)),
        config.instance_noise,
        context.encode_unlabeled(encoder),
    )
    return config.build_stage(objective, generator, batches)


def _train_with_snapshot(
    context: FitContext, stage: TrainingStage, features: Tensor, snapshot_step: int
) -> tuple[LossHistory, Tensor | None]:
    """Train `stage`; return its losses and the class logits of `features`.

    The logits are taken after at most `snapshot_step` steps, before the networks have
    memorised the rows. They are None if the networks are untrained.
    """
    n_steps = min(stage.n_steps, snapshot_step)
    history = context.trainer.train_stage(replace(stage, n_steps=n_steps))
    logits = None
    if context.previous_fit or n_steps:
        with torch.no_grad():
            logits = stage.objective.compute_class_logits(features)
    if remaining_steps := stage.n_steps - n_steps:
        later = context.trainer.train_stage(replace(stage, n_steps=remaining_steps))
        history = {name: np.r_[history[name], later[name]] for name in later}
    return history, logits

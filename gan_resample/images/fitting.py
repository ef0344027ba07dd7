"""Fit a sampler's generator or a classifier on images."""

from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, cast

from torch import Tensor, nn

from ..augmentation.training import (
    AUGMENTATION_CONFIG,
    AugmentationTrainer,
    build_classifier_stage,
)
from ..augmentation.transform import AugmentedSampleBuffer, WarpSampleGenerator
from ..nn.layers import SampleBuffer, load_warm_start_weights
from ..nn.objectives import RegCGAN
from ..sampling.context import (
    FitContext,
    FitResult,
    TrainedModel,
)
from ..sampling.generators import SampleGenerator
from ..sampling.params import EstimatorParams, TrainingConfig
from ..training import (
    ADVERSARIAL_OPTIMIZER,
    FIXED_GENERATOR_OPTIMIZER,
    BatchProvider,
    LabelSampler,
    LossHistory,
)
from .adapters import GeneratorAdapter, is_pretrained
from .autoencoder import pretrain_generator
from .backbones import ImageBackbone
from .basic_augmentation import HORIZONTAL, BasicAugmentation
from .codec import ImageEncoder
from .defaults import (
    ADVERSARIAL_IMAGE_DEFAULTS,
    IMAGE_CLASSIFIER_DEFAULTS,
    IMAGE_FIT_CONFIG,
    PAPER_IMAGE_DEFAULTS,
    PRETRAINED_NOISE_DEFAULTS,
    REGCGAN_PAPER_DEFAULTS,
    get_finetuning_defaults,
)
from .flow import FlowGenerator, RectifiedFlow, SpectralWhitening
from .flow_training import FLOW_PRESETS, FlowTrainer, get_flow_defaults, shorten_config
from .lazy import LazyImageGenerator
from .noise import ImageDecoder, NoiseImageGenerator
from .pretrained import prepare_finetuning
from .training_data import ImageTrainingData
from .unet import UNet

#: A CPU warps each chunk of images in this many parts, which then fit in its cache.
CPU_CHUNK_DIVISOR = 8


def fit_generator(context: FitContext) -> tuple[SampleGenerator, FitResult]:
    """Train a warp or a generator from noise, and return what samples from it."""
    data = ImageTrainingData.from_context(context, for_classifier=False)
    if context.params.generates_from_noise:
        if data.uses_flow:
            model = _fit_filtered_flow(data)
        else:
            model = _fit_adversarially(data, for_classifier=False)
        template = data.subset.table.make_zero_template()
        is_filtered = context.params.pretrains_generator
        count = IMAGE_FIT_CONFIG.noise_candidate_count if is_filtered else 1
        return NoiseImageGenerator(template, model, count), (model, {})
    trainer = data.build_warp_trainer(data.make_warp(preserve_detail=True))
    result = data.make_fit_result(trainer.fit())
    model = result[0]
    if data.reader:
        return LazyImageGenerator(context, model.generator, data.codec), result
    divisor = CPU_CHUNK_DIVISOR if model.device.type == "cpu" else 1
    chunk_size = ceil(data.codec.chunk_size / divisor)
    return WarpSampleGenerator(data.subset, model, chunk_size), result


def fit_classifier(context: FitContext) -> FitResult:
    """Train a warp or a flow, and then the classifier on real and generated images."""
    data = ImageTrainingData.from_context(context, for_classifier=True)
    params = context.params
    if params.generates_from_noise and not data.uses_flow:
        return _fit_adversarially(data, for_classifier=True), {}
    encoder = data.make_encoder()
    x, labels = data.subset.encode_rows(encoder)
    defaults = IMAGE_CLASSIFIER_DEFAULTS
    max_epochs = AUGMENTATION_CONFIG.max_epochs
    if is_finetuning := is_pretrained(params.classifier):
        defaults = get_finetuning_defaults(len(x))
        max_epochs = IMAGE_FIT_CONFIG.max_pretrained_epochs
    if data.uses_flow:
        warp_trainer = _build_source_trainer(data)
    else:
        # A classifier trained from scratch gains more from variety than from detail.
        warp = data.make_warp(preserve_detail=is_finetuning)
        warp_data = data.replace_context(params=replace(params, classifier="auto"))
        warp_trainer = warp_data.build_warp_trainer(warp)
    stage, transform = build_classifier_stage(
        context,
        SampleBuffer(x, labels),
        data.encode_unlabeled(encoder),
        partial(data.make_backbone, encoder, True),
        defaults,
        warp_trainer,
        max_epochs,
    )
    is_long = 2 * stage.batch_size * stage.n_steps > max_epochs * len(x)
    stage.batches.augment = BasicAugmentation(transform.common_flip_axes, is_long)
    backbone = cast(Any, stage.objective.classifier)[0]
    if isinstance(backbone, ImageBackbone):
        backbone.is_mirror_invariant = HORIZONTAL in transform.common_flip_axes
        stage = replace(stage, optimizer=replace(stage.optimizer, use_muon=True))
    generator = transform
    history: LossHistory = {}
    if data.uses_flow:
        config = _get_flow_defaults(data, encoder)
        if params.is_set("max_iter"):
            config = replace(config, max_iter=min(config.max_iter, stage.n_steps))
        generator, history = _fit_flow(data, x, transform, config)
        stage = replace(stage, generator=generator)
    history |= context.trainer.train_stage(
        prepare_finetuning(stage, context, x, labels) if is_finetuning else stage
    )
    model = TrainedModel(encoder, generator.eval(), stage.objective, history)
    if data.uses_flow:
        return model._replace(device=context.trainer.device), {}
    return data.make_fit_result(model)


def _fit_filtered_flow(data: ImageTrainingData) -> TrainedModel:
    """Train a flow, and then the estimator's objective as a filter of its images."""
    context = data.context
    encoder = data.make_noise_encoder()
    x, labels = data.subset.encode_rows(encoder)
    config = context.params.resolve_config(_get_flow_defaults(data, encoder))
    transform = _build_source_trainer(data).fit(config.max_iter).generator
    generator, history = _fit_flow(data, x, transform, config)
    objective = context.build_objective(
        partial(data.make_backbone, encoder, False), config.class_loss_weight
    )
    batches = BatchProvider(
        AugmentedSampleBuffer(transform, SampleBuffer(x, labels)),
        LabelSampler([1] * len(context.classes)),
        config.instance_noise,
        data.encode_unlabeled(encoder),
    )
    rates = {name: config.learning_rate[name] for name, _ in objective.named_children()}
    optimizer = replace(
        FIXED_GENERATOR_OPTIMIZER, use_muon=not context.params.has_custom_network
    )
    config = replace(shorten_config(config), learning_rate=rates)
    history |= context.trainer.train_stage(
        config.build_stage(objective, generator, batches, optimizer)
    )
    return TrainedModel(encoder, generator, objective, history, context.trainer.device)


def _get_flow_defaults(
    data: ImageTrainingData, encoder: ImageEncoder
) -> TrainingConfig:
    preset = FLOW_PRESETS[data.context.params.generator]
    shape = data.codec.n_channels, *encoder.size
    return get_flow_defaults(preset, shape, len(data.subset.labels))


def _fit_flow(
    data: ImageTrainingData, x: Tensor, transform: nn.Module, config: TrainingConfig
) -> tuple[FlowGenerator, LossHistory]:
    """Return a one-step generator of `transform` of the encoded images `x`."""
    context = data.context
    preset = FLOW_PRESETS[context.params.generator]
    network = UNet(x.shape[1:], len(context.classes), preset.network, context.rng)
    sample = x[: data.codec.chunk_size].float()
    teacher = RectifiedFlow(network, SpectralWhitening(x.shape[1:]).fit(sample))
    generator = FlowGenerator(teacher, *data.codec.scaler.encode_bounds())
    if context.previous_fit:
        load_warm_start_weights(generator, context.previous_fit.generator)
    trainer = FlowTrainer(generator, preset, config, context.trainer)
    return generator, trainer.fit(x, data.subset, transform)


def _build_source_trainer(data: ImageTrainingData) -> AugmentationTrainer:
    """Return the trainer of the default generator, on whose images another one trains.

    Their variety keeps a generator from noise from memorizing a small class.
    """
    data = data.replace_context(params=EstimatorParams(), previous_fit=None)
    return data.build_warp_trainer(data.make_warp(preserve_detail=True))


def _fit_adversarially(data: ImageTrainingData, for_classifier: bool) -> TrainedModel:
    """Train `ImageDecoder` or a custom generator, with the estimator's objective."""
    context = data.context
    params = context.params
    n_classes = len(context.classes)
    encoder = data.make_noise_encoder()
    bounds = data.codec.scaler.encode_bounds()
    generator: ImageDecoder | GeneratorAdapter
    if isinstance(params.generator, str):
        generator = ImageDecoder(encoder.size, n_classes, *bounds, context.rng)
    else:
        shape = data.codec.n_channels, *encoder.size
        generator = GeneratorAdapter(params.generator, *bounds, shape)
    # A classifier learns only in the adversarial stage, so it needs the longer one.
    is_short = params.pretrains_generator and not for_classifier
    defaults = PRETRAINED_NOISE_DEFAULTS if is_short else ADVERSARIAL_IMAGE_DEFAULTS
    is_paper = params.generator == "paper"
    config = params.resolve_config(PAPER_IMAGE_DEFAULTS if is_paper else defaults)
    objective = context.build_objective(
        partial(data.make_backbone, encoder, for_classifier), config.class_loss_weight
    )
    if is_paper and isinstance(objective, RegCGAN):
        config = params.resolve_config(REGCGAN_PAPER_DEFAULTS)
    if context.previous_fit:
        load_warm_start_weights(generator, context.previous_fit.generator)
    buffer = SampleBuffer(*data.subset.encode_rows(encoder))
    batches = BatchProvider(
        buffer,
        LabelSampler([1] * n_classes),
        config.instance_noise,
        data.encode_unlabeled(encoder),
    )
    if params.uses_regularization:
        transform = _build_source_trainer(data).fit(config.max_iter).generator
        transform.geometric_magnitude *= IMAGE_FIT_CONFIG.noise_magnitude_factor
        batches.sample_real = AugmentedSampleBuffer(transform, buffer)
        batches.augment = BasicAugmentation()
    is_trainable = any(weight.requires_grad for weight in generator.parameters())
    optimizer = ADVERSARIAL_OPTIMIZER if is_trainable else FIXED_GENERATOR_OPTIMIZER
    stage = config.build_stage(objective, generator, batches, optimizer)
    if params.pretrains_generator and stage.n_steps and not context.previous_fit:
        assert isinstance(generator, ImageDecoder)
        penalty = pretrain_generator(generator, stage, context.trainer, context.rng)
        stage = replace(stage, penalty=penalty)
    history = context.trainer.train_stage(stage)
    return TrainedModel(encoder, generator, objective, history, context.trainer.device)

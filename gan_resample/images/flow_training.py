"""Train a rectified flow, and distill it into a one-step generator."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import Buffer

from ..augmentation.layout import Shape
from ..augmentation.transform import AugmentedSampleBuffer
from ..nn.layers import SampleBuffer, sample_normal, sample_uniform
from ..nn.objectives import MaximumLikelihood
from ..sampling.context import TrainingSubset
from ..sampling.holdout import select_held_out
from ..sampling.params import NETWORK_NAMES, TrainingConfig
from ..sampling.plan import compute_class_cap
from ..training import (
    BatchProvider,
    LabelSampler,
    LossHistory,
    OptimizerConfig,
    Trainer,
    TrainingStage,
)
from ..training.device import activate_device
from ..training.early_stopping import ValidationResult
from .defaults import IMAGE_FIT_CONFIG
from .flow import FlowGenerator, RectifiedFlow, predict_endpoint
from .unet import UNetConfig


@dataclass(frozen=True)
class FlowPreset:
    """The capacity and the training budget of a flow."""

    network: UNetConfig
    batch_size: int
    #: Default steps per square root of the number of values in an image.
    steps_per_side: int
    #: Steps of the integration that the one-step generator imitates.
    integration_steps: int


#: By the value of `generator`. "noise" is sized for a CPU, and "unet" for a GPU.
FLOW_PRESETS = {
    "noise": FlowPreset(UNetConfig((16, 32, 48), 1, 192, 64), 64, 54, 5),
    "unet": FlowPreset(UNetConfig((256,), 2, 512, 256), 256, 90, 12),
}


@dataclass(frozen=True)
class FlowTrainingConfig:
    """Hyperparameters of the flow's training and distillation."""

    learning_rate: float = 3.5e-3
    #: The logit of the time is normal. Early times decide the layout, and so the class.
    time_logit_mean: float = -0.7
    time_logit_std: float = 1.1
    #: The fraction of labels that are hidden, to learn the unconditional flow.
    label_dropout: float = 0.15
    #: Batches are as balanced as possible while no image is seen more often than this.
    max_epochs: int = 200
    #: A smaller class has proportionally fewer epochs, because it is memorized sooner.
    min_class_size: int = 25
    #: A run of more epochs of all images stops by the held-out loss.
    max_unvalidated_epochs: int = 50
    #: One image in this many is held out for that.
    held_out_every: int = 10
    #: The range of the default number of steps.
    min_steps: int = 200
    max_steps: int = 5000
    #: Steps of distillation, and of the filter's training, per step of the flow.
    later_stage_ratio: float = 0.2
    #: Distillation sees each pair of noise and image this often, because making a pair
    #: costs as much as training on it three times.
    distillation_epochs: int = 4
    #: A pixel within this fraction of the range from a bound counts as saturated.
    saturation_margin: float = 0.03
    #: Bound on the number of pixel values in the pairs' images.
    max_pair_values: int = 2**28


FLOW_TRAINING_CONFIG = FlowTrainingConfig()
FLOW_OPTIMIZER = OptimizerConfig(momentum=0.9, weight_decay=0, use_muon=True)


def get_flow_defaults(
    preset: FlowPreset, shape: Shape, n_images: int
) -> TrainingConfig:
    """Return the defaults for `n_images` images of the given `shape`.

    >>> preset = FLOW_PRESETS["noise"]
    >>> [get_flow_defaults(preset, (1, 28, 28), n).max_iter for n in (9, 320, 9000)]
    [200, 1000, 1512]
    """
    config = FLOW_TRAINING_CONFIG
    n_steps = min(
        round(preset.steps_per_side * math.sqrt(math.prod(shape))),
        config.max_epochs * n_images // preset.batch_size,
        config.max_steps,
    )
    return TrainingConfig(
        max_iter=max(n_steps, config.min_steps),
        batch_size=preset.batch_size,
        learning_rate=dict.fromkeys(NETWORK_NAMES, config.learning_rate),
        class_loss_weight=1,
        instance_noise=0,
    )


def shorten_config(config: TrainingConfig) -> TrainingConfig:
    """Return the configuration of the stages that follow a flow with `config`."""
    n_steps = math.ceil(FLOW_TRAINING_CONFIG.later_stage_ratio * config.max_iter)
    return replace(config, max_iter=n_steps)


class FlowMatchingLoss(nn.Module):
    """Return the flow's loss on one image of `sample_real` per label."""

    def __init__(
        self,
        flow: RectifiedFlow,
        sample_real: nn.Module,
        held_out_images: Tensor,
        held_out_labels: Tensor,
    ) -> None:
        super().__init__()
        self.flow = flow
        self.sample_real = sample_real.requires_grad_(False)
        self.held_out_images = Buffer(held_out_images)
        self.held_out_labels = Buffer(held_out_labels)

    def train(self, mode: bool = True) -> FlowMatchingLoss:
        """Keep the warp in eval mode, in which it computes no surrogate gradient."""
        super().train(mode)
        self.sample_real.eval()
        return self

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        x = self.sample_real(labels, rng)
        draws = sample_uniform(rng, len(labels), like=labels)
        is_hidden = draws < FLOW_TRAINING_CONFIG.label_dropout
        no_label = self.flow.network.n_classes
        return self.compute_losses(x, labels.masked_fill(is_hidden, no_label), rng)

    def compute_losses(self, x: Tensor, labels: Tensor, rng: torch.Generator) -> Tensor:
        """Return the velocity's squared error for each image, at a random time."""
        config = FLOW_TRAINING_CONFIG
        logits = config.time_logit_std * sample_normal(rng, len(x), like=x)
        times = (config.time_logit_mean + logits).sigmoid()
        angles = self.flow.compute_angles(times)
        sines = angles.sin()
        cosines = angles.cos()
        image = self.flow.encode(x)
        noise = sample_normal(rng, *x.shape, like=x)
        velocity = self.flow(sines * image + cosines * noise, times, labels)
        errors = velocity - (cosines * image - sines * noise)
        # This weight is the geometric mean of 1 and of the weight that the error in
        # pixels has. The first favors fine texture, and the second the mean color.
        return (sines * errors.square()).mean((1, 2, 3)) / times

    def validate(self) -> ValidationResult:
        """Return the class-balanced held-out loss, with the same noise in each call."""
        labels = self.held_out_labels
        rng = torch.Generator(labels.device).manual_seed(0)
        chunk_size = IMAGE_FIT_CONFIG.noise_chunk_size
        chunks = zip(
            self.held_out_images.split(chunk_size),
            labels.split(chunk_size),
            strict=True,
        )
        losses = torch.cat([self.compute_losses(x.float(), y, rng) for x, y in chunks])
        weights = 1 / labels.cpu().bincount()[labels.cpu()]
        return ValidationResult(float(weights @ losses.cpu() / weights.sum()))


class DistillationLoss(nn.Module):
    """Return the student's absolute error on one pair of noise and image per label.

    A pixel at a bound, as in a black background, may be predicted beyond it. The
    generator's clipping then removes the student's residual noise.
    """

    def __init__(self, generator: FlowGenerator, pairs: SampleBuffer) -> None:
        super().__init__()
        self.student = generator.student
        self.low = Buffer(generator.low)
        self.high = Buffer(generator.high)
        self.pairs = pairs

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        noise, x = self.pairs(labels, rng).unbind(1)
        errors = predict_endpoint(self.student, noise, labels) - x
        margin = FLOW_TRAINING_CONFIG.saturation_margin * (self.high - self.low)
        excess = errors.relu() * (x < self.high - margin)
        deficit = (-errors).relu() * (x > self.low + margin)
        return (excess + deficit).mean((1, 2, 3))


@dataclass(frozen=True)
class FlowTrainer:
    """Train both networks of a `FlowGenerator`."""

    generator: FlowGenerator
    preset: FlowPreset
    config: TrainingConfig
    trainer: Trainer

    def fit(
        self, x: Tensor, subset: TrainingSubset, transform: nn.Module
    ) -> LossHistory:
        """Learn to imitate `transform` of `x`, the encoded rows of `subset`."""
        history = self._train_teacher(x, subset, transform)
        history["flow"] = history.pop("generator")
        if self.config.max_iter:
            history["distillation"] = self._train_student()["generator"]
        return history

    def _train_teacher(
        self, x: Tensor, subset: TrainingSubset, transform: nn.Module
    ) -> LossHistory:
        config = FLOW_TRAINING_CONFIG
        counts = subset.class_counts
        n_draws = self.config.max_iter * self.config.batch_size
        is_long = n_draws > config.max_unvalidated_epochs * len(x)
        held_out_counts = is_long * np.ceil(counts / config.held_out_every).astype(int)
        is_held_out = torch.from_numpy(
            select_held_out(subset.labels, subset.entity_ids, held_out_counts)
        )
        labels = torch.from_numpy(subset.labels)
        buffer = SampleBuffer(x[~is_held_out], labels[~is_held_out])
        loss = FlowMatchingLoss(
            self.generator.teacher,
            AugmentedSampleBuffer(transform, buffer),
            x[is_held_out],
            labels[is_held_out],
        )
        cap = compute_class_cap(counts, counts.max(), n_draws // config.max_epochs)
        quotas = counts.clip(max=cap) * counts.clip(max=config.min_class_size)
        stage = _build_regression_stage(self.config, loss, quotas.tolist())
        if is_held_out.any():
            stage = replace(stage, validate=loss.validate)
        return self.trainer.train_stage(stage)

    def _train_student(self) -> LossHistory:
        config = shorten_config(self.config)
        teacher = self.generator.teacher
        student = self.generator.student
        student.load_state_dict(teacher.state_dict())
        n_images = config.max_iter * config.batch_size
        pair_count = min(
            n_images // FLOW_TRAINING_CONFIG.distillation_epochs,
            FLOW_TRAINING_CONFIG.max_pair_values // teacher.basis.scales.numel(),
        )
        n_classes = teacher.network.n_classes
        labels = torch.arange(max(pair_count, n_classes)) % n_classes
        loss = DistillationLoss(
            self.generator, SampleBuffer(self._sample_pairs(labels), labels)
        )
        return self.trainer.train_stage(
            _build_regression_stage(config, loss, [1] * n_classes)
        )

    @torch.no_grad()
    def _sample_pairs(self, labels: Tensor) -> Tensor:
        """Return noise and the teacher's image of it, in the shape (N, 2, C, H, W)."""
        shape = self.generator.teacher.basis.scales.shape
        pairs = torch.empty(len(labels), 2, *shape, dtype=torch.float16)
        with activate_device(device := self.trainer.device):
            teacher = deepcopy(self.generator.teacher).to(device)
            rng = torch.Generator(device).manual_seed(self.trainer.seed + 1)
            for rows in torch.arange(len(labels)).split(self.preset.batch_size):
                chunk_labels = labels[rows].to(device)
                noise = sample_normal(rng, len(rows), *shape, like=chunk_labels)
                x = teacher.integrate(
                    noise, chunk_labels, self.preset.integration_steps
                )
                pairs[rows] = torch.stack([noise, x], 1).half().cpu()
        return pairs


def _build_regression_stage(
    config: TrainingConfig, loss: nn.Module, quotas: list[int]
) -> TrainingStage:
    """Return a stage that minimizes `loss`, which draws its own data for each label."""
    batches = BatchProvider(lambda labels, _: labels, LabelSampler(quotas), 0, None)
    return config.build_stage(MaximumLikelihood(), loss, batches, FLOW_OPTIMIZER)

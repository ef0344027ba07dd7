"""One training step, written so that it can be captured as a CUDA graph.

A step has static shapes, never synchronises with the host, and draws random numbers
only from its own `torch.Generator`.
"""

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from .optimizer import FunctionalOptimizer
from .stage import TrainingStage

#: The time constant of the generator's EMA is a stage's step count divided by this.
EMA_WINDOWS_PER_STAGE = 16


class TrainingStep:
    """A callable that updates each network of the objective, and then the generator.

    It also tracks an exponential moving average (EMA) of the generator's weights.
    `capture_failures` collects the reasons why steps could not be captured as a CUDA
    graph. The stages of one fit share that list.
    """

    def __init__(
        self,
        stage: TrainingStage,
        rng: torch.Generator,
        device: torch.device,
        capture_failures: list[str],
    ) -> None:
        self.stage = stage
        self.rng = rng
        self.capture_failures = capture_failures
        self.optimizers = {
            name: FunctionalOptimizer(network, stage.optimizer)
            for name, network in stage.trainable_networks.items()
        }
        optimizer = self.optimizers.get("generator")
        #: Empty if the generator is frozen.
        self.generator_weights = optimizer.weights if optimizer else []
        self.ema_weights = [
            weight.detach().clone() for weight in self.generator_weights
        ]
        self.step_count = torch.zeros(1, dtype=torch.int64, device=device)
        self.losses = torch.zeros(
            stage.n_steps, len(self.optimizers), dtype=torch.float32, device=device
        )

    def __call__(self) -> None:
        stage = self.stage
        objective = stage.objective
        batches = stage.batches
        rng = self.rng
        trains_generator = "generator" in self.optimizers
        # Constant for the first half of the stage, then a linear decay to zero.
        lr_multiplier = (2 - 2 * self.step_count[0].float() / stage.n_steps).clamp(
            max=1
        )
        with torch.no_grad():
            labels = batches.label_sampler(stage.batch_size, rng)
            real = batches.augment_batch(batches.sample_real(labels, rng), rng)
            with torch.set_grad_enabled(trains_generator):
                fake = batches.augment_batch(stage.generator(labels, rng), rng)
            unlabeled_batch = batches.sample_unlabeled(stage.batch_size, objective, rng)
        losses = []
        for name, optimizer in self.optimizers.items():
            if name == "generator":
                loss = objective.compute_generator_loss(fake, labels)
                if stage.penalty is not None:
                    loss = loss + stage.penalty(labels, rng).mean()
            else:
                loss = objective.compute_labeled_loss(name, real, fake.detach(), labels)
                if unlabeled_batch:
                    loss = loss + objective.compute_unlabeled_loss(
                        name, *unlabeled_batch, fake.detach()
                    )
            optimizer.step(loss, stage.learning_rates[name] * lr_multiplier)
            losses.append(loss.detach())
        if trains_generator:
            decay = max(0, 1 - EMA_WINDOWS_PER_STAGE / stage.n_steps)
            get_ema_multi_avg_fn(decay)(self.ema_weights, self.generator_weights, None)
        self.losses.index_copy_(0, self.step_count, torch.stack(losses)[None])
        self.step_count += 1

    @torch.no_grad()
    def swap_ema_weights(self) -> None:
        """Exchange the generator's weights with their EMA, in place."""
        for weight, average in zip(
            self.generator_weights, self.ema_weights, strict=True
        ):
            previous_weight = weight.clone()
            weight.copy_(average)
            average.copy_(previous_weight)

    def finish(self) -> None:
        """Load the EMA weights into the generator, and release all gradients."""
        self.swap_ema_weights()
        for optimizer in self.optimizers.values():
            optimizer.clear_gradients()

"""Pretrain `ImageDecoder` in a variational autoencoder (Kingma and Welling, 2014)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..nn.layers import make_linear, sample_normal
from ..nn.objectives import MaximumLikelihood
from ..training import BatchProvider, OptimizerConfig, Trainer, TrainingStage
from .backbones import build_convnet
from .noise import IMAGE_LATENT_DIM, ImageDecoder

#: Autoencoder steps per step of adversarial training, whose steps cost more.
STEPS_RATIO = 1.25


@dataclass(frozen=True)
class AutoencoderConfig:
    """Hyperparameters of the autoencoder."""

    #: Peak learning rate of the encoder and the decoder.
    learning_rate: float = 4e-3
    #: Added to the variance of the pixel errors, so that its log is bounded.
    min_variance: float = 1e-4
    #: Upper bound on the posterior's log standard deviation, against overflow.
    max_log_std: float = 2
    #: Batches of latent codes from which each class's Gaussian prior is estimated.
    prior_batch_count: int = 16
    #: Factor on the prior's standard deviation. The few images of a rare class
    #: underestimate its variance.
    prior_std_factor: float = 1.2
    #: Weight of the per-pixel autoencoder loss during adversarial training.
    reconstruction_weight: float = 10


AUTOENCODER_CONFIG = AutoencoderConfig()


class VariationalAutoencoder(nn.Module):
    """Compute the negative ELBO per pixel, for one real image per label.

    The decoder's variance is the batch's mean squared error (Rybkin et al., 2021), so
    the two terms of the ELBO need no data-dependent weight.
    """

    def __init__(
        self, decoder: ImageDecoder, batches: BatchProvider, rng: torch.Generator
    ) -> None:
        super().__init__()
        shape = decoder.low.shape[1], *decoder.size
        backbone, n_features = build_convnet(shape, rng, spectral=False)
        head = make_linear(n_features, 2 * IMAGE_LATENT_DIM, rng, gain=0.1)
        self.encoder = nn.Sequential(backbone, head)
        self.decoder = decoder
        self.sample_real = batches.sample_real

    def encode(self, x: Tensor, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return a posterior sample per image, and the KL divergence from N(0, I)."""
        mean, log_std = self.encoder(x).chunk(2, 1)
        log_std = log_std.clamp(max=AUTOENCODER_CONFIG.max_log_std)
        std = log_std.exp()
        divergence = ((mean.square() + std.square() - 1) / 2 - log_std).sum(1)
        return mean + std * sample_normal(rng, *mean.shape, like=x), divergence

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        with torch.no_grad():
            x = self.sample_real(labels, rng)
        z, divergence = self.encode(x, rng)
        variance = (self.decoder.decode(z, labels) - x).square().mean()
        log_std = (variance + AUTOENCODER_CONFIG.min_variance).log() / 2
        return log_std + divergence / math.prod(x.shape[1:])

    @torch.no_grad()
    def fit_priors(self, batch_size: int, rng: torch.Generator) -> None:
        """Set the decoder's prior for each class to a Gaussian fit of its codes."""
        config = AUTOENCODER_CONFIG
        for label in range(self.decoder.n_classes):
            labels = torch.full((max(batch_size, IMAGE_LATENT_DIM),), label)
            batches = [
                self.encode(self.sample_real(labels, rng), rng)[0]
                for _ in range(config.prior_batch_count)
            ]
            z = torch.cat(batches).double()
            self.decoder.prior_means[label] = z.mean(0)
            variances, axes = torch.linalg.eigh(z.T.cov())
            self.decoder.prior_factors[label] = (
                config.prior_std_factor * axes * variances.clamp(min=0).sqrt()
            )


class ReconstructionPenalty(nn.Module):
    """The autoencoder's loss on half a batch, which counters mode collapse."""

    def __init__(self, autoencoder: VariationalAutoencoder) -> None:
        super().__init__()
        self.autoencoder = autoencoder

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        loss = self.autoencoder(labels.chunk(2)[0], rng)
        return AUTOENCODER_CONFIG.reconstruction_weight * loss


def pretrain_generator(
    generator: ImageDecoder,
    stage: TrainingStage,
    trainer: Trainer,
    rng: torch.Generator,
) -> ReconstructionPenalty:
    """Train `generator` on the real images of `stage`, and return a penalty for it."""
    autoencoder = VariationalAutoencoder(generator, stage.batches, rng)
    trainer.train_stage(
        TrainingStage(
            objective=MaximumLikelihood(),
            generator=autoencoder,
            # The autoencoder draws the images itself, so a batch is only labels.
            batches=BatchProvider(
                lambda labels, _: labels, stage.batches.label_sampler, 0, None
            ),
            n_steps=math.ceil(STEPS_RATIO * stage.n_steps),
            batch_size=stage.batch_size,
            learning_rates={"generator": AUTOENCODER_CONFIG.learning_rate},
            optimizer=OptimizerConfig(momentum=0.9, weight_decay=0),
        )
    )
    autoencoder.fit_priors(stage.batch_size, rng)
    autoencoder.encoder.requires_grad_(False)
    return ReconstructionPenalty(autoencoder)

"""Values of the estimators' "auto" training parameters for images."""

from dataclasses import dataclass, replace

from ..sampling.params import NETWORK_NAMES, TrainingConfig


@dataclass(frozen=True)
class ImageFitConfig:
    """Hyperparameters of fitting that the estimators do not expose."""

    #: Side length at which a warp is trained. It applies at any resolution afterwards.
    warp_side: int = 32
    #: Side length at which images are generated from noise, before any upscaling.
    noise_side: int = 64
    #: Images used to estimate the covariance of color statistics, to a few percent.
    color_sample_count: int = 512
    #: Images per class used to test whether the class allows a flip.
    flip_samples_per_class: int = 50
    #: Factor on the geometric magnitude of the augmented images that an adversarial
    #: generator from noise is trained on.
    noise_magnitude_factor: float = 1.2
    #: Each image from noise is the best of this many. More candidates lose variety.
    noise_candidate_count: int = 2
    #: Images per chunk from noise. The activations far exceed the output.
    noise_chunk_size: int = 256
    #: Fine-tuning sees each real image about this often, and as many generated images.
    #: A longer run overfits.
    finetuning_epochs: int = 4
    #: Small, so that a short run has more steps.
    finetuning_batch_size: int = 24
    min_finetuning_steps: int = 100
    #: A pretrained network memorizes an image much sooner than an untrained one.
    max_pretrained_epochs: int = 12


IMAGE_FIT_CONFIG = ImageFitConfig()

#: The warp has few weights and bounded outputs, so it tolerates a high learning rate.
IMAGE_WARP_DEFAULTS = TrainingConfig(
    max_iter=250,
    batch_size=64,
    learning_rate={"generator": 0.05, "discriminator": 2e-3, "classifier": 2e-3},
    class_loss_weight=1,
    instance_noise=0.1,
)
#: Augmentation replaces instance noise as the regularizer.
IMAGE_CLASSIFIER_DEFAULTS = replace(
    IMAGE_WARP_DEFAULTS,
    max_iter=1500,
    learning_rate={"discriminator": 2e-3, "classifier": 3e-3},
    instance_noise=0,
)
#: A generator from noise that is trained adversarially needs many more steps.
ADVERSARIAL_IMAGE_DEFAULTS = replace(
    IMAGE_WARP_DEFAULTS,
    max_iter=4500,
    learning_rate=dict.fromkeys(NETWORK_NAMES, 4e-3),
    instance_noise=0.15,
)
#: After pretraining as an autoencoder, adversarial training only sharpens the images.
PRETRAINED_NOISE_DEFAULTS = replace(
    ADVERSARIAL_IMAGE_DEFAULTS,
    max_iter=1200,
    learning_rate=ADVERSARIAL_IMAGE_DEFAULTS.learning_rate | {"generator": 2e-3},
)
#: For ``generator="paper"``. MFC-GAN's text gives no step count, batch size or rate.
PAPER_IMAGE_DEFAULTS = replace(ADVERSARIAL_IMAGE_DEFAULTS, instance_noise=0)
#: The values for CIFAR-10 in Section 4.1 of RegCGAN's paper.
REGCGAN_PAPER_DEFAULTS = replace(
    PAPER_IMAGE_DEFAULTS,
    max_iter=30_000,
    batch_size=100,
    learning_rate={"generator": 1e-4, "discriminator": 1e-4, "classifier": 3e-3},
)


def get_finetuning_defaults(n_images: int) -> TrainingConfig:
    """Return the defaults for a pretrained classifier.

    >>> [get_finetuning_defaults(n).max_iter for n in (50, 1200, 50_000)]
    [100, 200, 1500]
    """
    config = IMAGE_FIT_CONFIG
    n_steps = config.finetuning_epochs * n_images // config.finetuning_batch_size
    n_steps = max(n_steps, config.min_finetuning_steps)
    return replace(
        IMAGE_CLASSIFIER_DEFAULTS,
        max_iter=min(n_steps, IMAGE_CLASSIFIER_DEFAULTS.max_iter),
        batch_size=config.finetuning_batch_size,
    )

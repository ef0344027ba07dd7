"""A rectified flow (Liu et al., 2023) of images, and its one-step generator.

The flow's state at time t is ``t * image + (1 - t) * noise``. Each frequency of the
state is divided by its standard deviation, which gives ``sin(a) * image + cos(a) *
noise`` for standardized coefficients and an angle ``a`` that depends on the frequency.
For Gaussian images that state is constant along the flow. So the network predicts only
the departure from a Gaussian, and even an untrained one gives the right power spectrum.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.fft import dct
from scipy.special import logit
from torch import Tensor, nn
from torch.nn import Buffer

from ..augmentation.layout import Shape
from ..nn.layers import sample_normal
from .unet import UNet


@dataclass(frozen=True)
class FlowSamplingConfig:
    """Hyperparameters of sampling from the flow."""

    #: The times of the first and the last network evaluation. Before the first, even
    #: the layout is hidden by noise. After the last, only fine texture is undecided.
    first_time: float = 0.06
    last_time: float = 0.8
    #: The scale of classifier-free guidance (Ho and Salimans, 2022)...
    guidance: float = 2
    #: ...which applies until this time, when the class is decided.
    max_guided_time: float = 0.5
    #: Added to each frequency's variance, for one that is constant in the data.
    min_variance: float = 1e-6


FLOW_SAMPLING_CONFIG = FlowSamplingConfig()


class SpectralWhitening(nn.Module):
    """An orthogonal basis of cosines and principal colors, with each one's scale.

    It stores second moments over all images, and no mean image.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        n_channels, height, width = shape
        self.colors = Buffer(torch.eye(n_channels, dtype=torch.float32))
        self.vertical = Buffer(_build_dct_matrix(height))
        self.horizontal = Buffer(_build_dct_matrix(width))
        #: The root mean square of each coefficient of the images.
        self.scales = Buffer(torch.ones(shape, dtype=torch.float32))

    def fit(self, x: Tensor) -> Self:
        """Fit the principal colors and the scales to the encoded images `x`."""
        pixels = x.transpose(0, 1).flatten(1).double()
        self.colors.copy_(torch.linalg.eigh(pixels @ pixels.T).eigenvectors.T)
        variances = self.transform(x).square().mean(0)
        self.scales.copy_((variances + FLOW_SAMPLING_CONFIG.min_variance).sqrt())
        return self

    def transform(self, x: Tensor) -> Tensor:
        """Return the coefficients of the images `x`, in the same shape."""
        frequencies = self.vertical @ x @ self.horizontal.T
        return (self.colors @ frequencies.flatten(2)).view(x.shape)

    def inverse_transform(self, coefficients: Tensor) -> Tensor:
        """Return the images that have these `coefficients`."""
        frequencies = (self.colors.T @ coefficients.flatten(2)).view(coefficients.shape)
        return self.vertical.T @ frequencies @ self.horizontal


class RectifiedFlow(nn.Module):
    """Predict the derivative of the standardized state with respect to its angles."""

    def __init__(self, network: UNet, basis: SpectralWhitening) -> None:
        super().__init__()
        self.network = network
        self.basis = basis

    def encode(self, x: Tensor) -> Tensor:
        """Return the state at time 1 of the images `x`."""
        return self.basis.transform(x) / self.basis.scales

    def decode(self, state: Tensor) -> Tensor:
        """Return the images of a `state` at time 1."""
        return self.basis.inverse_transform(state * self.basis.scales)

    def compute_angles(self, times: Tensor) -> Tensor:
        """Return each coefficient's angle at `times`, for images of unit variance."""
        scales = self.basis.scales / self.basis.scales.square().mean().sqrt()
        times = times.view(-1, 1, 1, 1)
        return (times * scales).atan2(1 - times)

    def forward(self, state: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        """`times` has one value, or one per image."""
        # Attenuate the frequencies that are still mostly noise.
        gains = self.compute_angles(times).sin() * self.basis.scales
        gains = (gains / gains.mean((1, 2, 3), keepdim=True)).sqrt()
        x = self.basis.inverse_transform(gains * state)
        return self.basis.transform(self.network(x, times.expand(len(x)), labels))

    def integrate(self, noise: Tensor, labels: Tensor, step_count: int) -> Tensor:
        """Return the images that `noise` flows to, by Adams-Bashforth steps."""
        config = FLOW_SAMPLING_CONFIG
        logits = np.linspace(
            logit(config.first_time), logit(config.last_time), step_count
        )
        times = noise.new_tensor(logits).sigmoid()
        boundaries = torch.cat([0 * times[:1], times[1:], noise.new_ones(1)])
        steps = self.compute_angles(boundaries).diff(dim=0)
        state = noise
        velocity = previous = self._predict_guided(state, times[:1], labels)
        for index in range(step_count - 1):
            ratio = (steps[index] / steps[index - 1]).clamp(max=1)
            state = state + steps[index] * (
                velocity + ratio * (velocity - previous) / 2
            )
            previous = velocity
            velocity = self._predict_guided(state, times[index + 1, None], labels)
        # The last step returns the expected image, which has no residual noise.
        return self.decode(steps[-1].cos() * state + steps[-1].sin() * velocity)

    def _predict_guided(self, state: Tensor, time: Tensor, labels: Tensor) -> Tensor:
        velocity = self(state, time, labels)
        if time >= FLOW_SAMPLING_CONFIG.max_guided_time:
            return velocity
        unconditional = self(
            state, time, torch.full_like(labels, self.network.n_classes)
        )
        return unconditional.lerp(velocity, FLOW_SAMPLING_CONFIG.guidance)


class FlowGenerator(nn.Module):
    """G(z, y): encoded images between `low` and `high`, in one network evaluation.

    `student` is distilled from `teacher`, which is kept for a warm start.
    """

    def __init__(self, teacher: RectifiedFlow, low: Tensor, high: Tensor) -> None:
        super().__init__()
        self.teacher = teacher
        self.student = deepcopy(teacher)
        self.low = Buffer(low)
        self.high = Buffer(high)

    def forward(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        shape = self.student.basis.scales.shape
        noise = sample_normal(rng, len(labels), *shape, like=labels)
        return predict_endpoint(self.student, noise, labels).clamp(self.low, self.high)


def predict_endpoint(student: RectifiedFlow, noise: Tensor, labels: Tensor) -> Tensor:
    """Return a distilled flow's prediction of the images that `noise` flows to."""
    time = noise.new_full((1,), FLOW_SAMPLING_CONFIG.first_time)
    return student.decode(noise + student(noise, time, labels))


def _build_dct_matrix(length: int) -> Tensor:
    return torch.from_numpy(dct(np.eye(length), axis=0, norm="ortho")).float()

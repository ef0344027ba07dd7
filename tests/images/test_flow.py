"""The rectified flow of color images: its integration, training and distillation."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter
from scipy.signal import correlate
from torch import nn

from gan_resample import MFCGANSampler, RegCGANClassifier
from gan_resample.images import flow_training
from gan_resample.images.flow import FlowGenerator, RectifiedFlow, SpectralWhitening
from gan_resample.images.unet import UNet, UNetConfig
from gan_resample.nn.layers import SampleBuffer
from tests.helpers import make_blob_images, make_estimator, make_features, make_rng

X, Y = make_blob_images((60, 20), (8, 8, 3))


def make_flow(x, n_classes=2):
    config = UNetConfig((8,), 1, 8, 8)
    network = UNet(x.shape[1:], n_classes, config, torch.Generator())
    return RectifiedFlow(network, SpectralWhitening(x.shape[1:]).fit(x))


def make_smooth_images(count, shape=(2, 6, 9), seed=0):
    noise = make_rng(seed).normal(size=(count, *shape))
    return torch.from_numpy(gaussian_filter(noise, (0, 0.5, 1, 1))).float()


def test_whitening_matches_scipy_dct():
    x = make_smooth_images(50, (1, 6, 9))
    basis = SpectralWhitening(x.shape[1:]).fit(x)
    expected = dctn(x.numpy(), axes=(2, 3), norm="ortho")
    assert basis.transform(x).abs().numpy() == pytest.approx(abs(expected), abs=1e-5)
    assert basis.scales.numpy() == pytest.approx((expected**2).mean(0) ** 0.5, abs=1e-3)


def test_flow_decode_inverts_encode():
    x = make_smooth_images(50)
    flow = make_flow(x)
    torch.testing.assert_close(flow.decode(flow.encode(x)), x)


def test_untrained_generator_has_covariance_of_images():
    x = make_smooth_images(4000)
    generator = FlowGenerator(make_flow(x), torch.tensor(-9), torch.tensor(9))
    with torch.no_grad():
        generated = generator(torch.zeros(4000, dtype=int), torch.Generator())
    expected = np.cov(x.flatten(1).T)
    assert np.cov(generated.flatten(1).T) == pytest.approx(
        expected, abs=0.15 * expected.max()
    )


class PointMassFlow(RectifiedFlow):
    """The exact flow to the single image `target`."""

    def forward(self, state, times, labels):
        angles = self.compute_angles(times)
        noise = (state - angles.sin() * self.target) / angles.cos()
        return angles.cos() * self.target - angles.sin() * noise


@pytest.mark.parametrize("step_count", [5, 12])
def test_integrate_reaches_point_mass(step_count):
    x = make_smooth_images(50)
    flow = make_flow(x)
    flow = PointMassFlow(flow.network, flow.basis)
    flow.target = flow.encode(x[:1])
    result = flow.integrate(
        torch.randn(x.shape), torch.zeros(50, dtype=int), step_count
    )
    torch.testing.assert_close(result, x[:1].expand_as(x), atol=1e-4, rtol=0)


def test_flow_loss_is_zero_for_exact_flow():
    x = make_smooth_images(50)
    untrained = make_flow(x)
    exact = PointMassFlow(untrained.network, untrained.basis)
    exact.target = exact.encode(x[:1])
    labels = torch.zeros(20, dtype=int)
    buffer = SampleBuffer(x[:1], labels[:1])
    exact_loss, untrained_loss = (
        flow_training.FlowMatchingLoss(flow, buffer, x, labels)(
            labels, torch.Generator()
        )
        for flow in (exact, untrained)
    )
    assert exact_loss.max() < 1e-6
    assert untrained_loss.min() > 0.1


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (13, 30), (40, 70)])
def test_unet_keeps_image_shape(size):
    x = torch.ones(2, 3, *size)
    assert make_flow(x).network(x, torch.ones(2), torch.tensor([0, 2])).shape == x.shape


def test_distillation_ignores_overshoot_of_saturated_pixels():
    """The student predicts -2, -2, 2, 2, for targets at or between the bounds of ±1."""
    prediction = torch.tensor([-2.0, -2, 2, 2]).view(1, 1, 1, 4)
    flow = make_flow(prediction)
    target = torch.tensor([-1, 0.5, 1, -1]).view(prediction.shape)
    labels = torch.zeros(1, dtype=int)
    pairs = SampleBuffer(torch.stack([flow.encode(prediction), target], 1), labels)
    generator = FlowGenerator(flow, torch.tensor(-1), torch.tensor(1))
    loss = flow_training.DistillationLoss(generator, pairs)(labels, torch.Generator())
    assert loss.item() == pytest.approx((0 + 2.5 + 0 + 3) / 4, abs=1e-3)


@pytest.mark.slow
def test_flow_learns_class_means():
    sampler = make_estimator(generator="noise", max_iter=100, batch_size=32).fit(X, Y)
    real_means = np.array([X[label == Y].mean(0) for label in (0, 1)])
    means = np.array([sampler.sample(100, label, 0).mean(0) for label in (0, 1)])
    assert abs(means - real_means).mean() < abs(np.diff(real_means, axis=0)).mean() / 2
    lengths = {name: len(losses) for name, losses in sampler.history_.items()}
    assert lengths == {"flow": 100, "distillation": 20, "discriminator": 20}


@pytest.mark.slow
def test_flow_does_not_memorize_rare_class():
    """Each image is a random texture, which even a translated copy would retain."""
    textures = make_smooth_images(103, (3, 12, 12)).permute(0, 2, 3, 1).numpy()
    y = np.repeat([0, 1], [100, 3])

    def measure_similarity(generator):
        sampler = MFCGANSampler(generator=generator, random_state=0).fit(textures, y)
        return np.median(
            [
                max(
                    correlate(x, real).max() / np.linalg.norm(x) / np.linalg.norm(real)
                    for real in textures[y == 1]
                )
                for x in sampler.sample(20, 1, 0)
            ]
        )

    assert measure_similarity("noise") < 0.4
    assert measure_similarity("auto") > 0.9


def test_long_run_is_validated_on_held_out_images(monkeypatch):
    """Ten steps of 16 images are two epochs of the 80 images."""
    config = replace(flow_training.FLOW_TRAINING_CONFIG, max_unvalidated_epochs=2)
    monkeypatch.setattr(flow_training, "FLOW_TRAINING_CONFIG", config)
    for max_iter, is_validated in (10, False), (11, True):
        sampler = make_estimator(generator="noise", max_iter=max_iter).fit(X, Y)
        assert ("held-out" in sampler.history_) == is_validated


class BrightnessClassifier(nn.Module):
    def compute_class_logits(self, x):
        return x.mean((1, 2, 3))[:, None] * torch.tensor([-1, 1])


def test_filter_selects_candidate_of_requested_class():
    """The larger of two normal values is 0.56 standard deviations above their mean."""
    sampler = make_estimator(generator="noise", max_iter=0).fit(X, Y)
    generator = sampler._generator_
    generator.model = generator.model._replace(objective=BrightnessClassifier())
    dark, bright = (sampler.sample(500, k, k).mean((1, 2, 3)) for k in (0, 1))
    std = np.r_[dark, bright].std()
    assert (bright.mean() - dark.mean()) / std == pytest.approx(2 * 0.56, abs=0.2)


def test_warm_start_continues_from_both_networks():
    sampler = make_estimator(generator="noise", warm_start=True).fit(X, Y)
    expected = sampler.sample(4, 1, 0)
    sampler.set_params(max_iter=0).fit(X, Y)
    np.testing.assert_array_equal(sampler.sample(4, 1, 0), expected)
    assert sampler.generator_.teacher.network.head.weight.any()


@pytest.mark.parametrize("Estimator", [MFCGANSampler, RegCGANClassifier])
def test_pickle_size_does_not_depend_on_images(Estimator):
    few, many = (
        len(pickle.dumps(make_estimator(Estimator, generator="noise").fit(*data)))
        for data in (make_blob_images((n, n), (8, 8, 3)) for n in (10, 100))
    )
    assert abs(many - few) < X[0].size


@pytest.mark.slow
def test_unet_preset_trains_larger_flow_on_grayscale():
    images = X[..., 0]
    sampler = make_estimator(generator="unet", max_iter=1, batch_size=2)
    assert sampler.fit_resample(images, Y)[0].shape == (120, *images.shape[1:])
    assert sampler.generator_.student.network.stem.out_channels == 256


def test_unet_preset_raises_for_table():
    with pytest.raises(ValueError, match="generator does not apply to a table"):
        make_estimator(generator="unet").fit(make_features()[: len(Y)], Y)

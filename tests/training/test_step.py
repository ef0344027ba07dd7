"""The training step: its updates, its batches, and its suitability for CUDA graphs."""

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from gan_resample import MFCGANSampler, RegCGANClassifier, RegCGANSampler
from gan_resample.training.optimizer import FunctionalOptimizer
from tests.helpers import Y, make_blob_images, make_estimator, make_features
from tests.training.helpers import (
    CASES,
    TABLE,
    assert_step_is_capturable,
    build_training_step,
)


def test_step_updates_one_network_per_loss(Sampler, monkeypatch):
    step = build_training_step(make_estimator(Sampler), TABLE, Y)
    update_network = FunctionalOptimizer.step
    changed_networks = []

    def get_weights():
        return {
            name: parameters_to_vector(optimizer.weights)
            for name, optimizer in step.optimizers.items()
        }

    def record_update(*args):
        before = get_weights()
        update_network(*args)
        after = get_weights()
        changed_networks.append([k for k in before if not after[k].equal(before[k])])

    monkeypatch.setattr(FunctionalOptimizer, "step", record_update)
    step()
    classifier = [["classifier"]] if Sampler is RegCGANSampler else []
    assert changed_networks == [["discriminator"], *classifier, ["generator"]]


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_label_sampler_balances_classes(batch_size):
    y = np.repeat([0, 1, 2], [200, 18, 2])
    step = build_training_step(
        make_estimator(batch_size=batch_size), make_features(), y
    )
    label_sampler = step.stage.batches.label_sampler
    labels = torch.cat([label_sampler(batch_size, step.rng) for _ in range(600)])
    assert np.bincount(labels) / len(labels) == pytest.approx([1 / 3] * 3, abs=0.06)


@pytest.mark.parametrize(
    ("max_iter", "quotas"), [(10, [1, 1, 1]), (100, [5, 4, 1]), (1000, [10, 4, 1])]
)
def test_image_classifier_limits_minority_to_50_epochs(max_iter, quotas):
    """A step uses 50 images, so 100 steps need 100 distinct ones: 50 + 40 + 10."""
    model = make_estimator(RegCGANClassifier, max_iter=max_iter, batch_size=25)
    step = build_training_step(model, *make_blob_images((100, 40, 10)))
    for _ in range(20):
        counts = np.bincount(step.stage.batches.label_sampler(30, step.rng))
        assert counts == pytest.approx(30 * np.array(quotas) / sum(quotas), abs=0.1)


@pytest.mark.parametrize(
    ("max_iter", "erased_fraction"), [(150, 0), (151, (7 / 16) ** 2)]
)
def test_image_classifier_uses_cutout_beyond_50_epochs(max_iter, erased_fraction):
    """An interval of half the side, at a uniform center, covers 7/16 on average."""
    model = make_estimator(RegCGANClassifier, max_iter=max_iter, batch_size=25)
    step = build_training_step(model, *make_blob_images((100, 40, 10)))
    images = step.stage.batches.augment_batch(torch.ones(2000, 1, 16, 24), step.rng)
    assert 1 - images.mean().item() == pytest.approx(erased_fraction, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "Estimator", [MFCGANSampler, RegCGANSampler, RegCGANClassifier]
)
def test_step_is_capturable(Estimator, case):
    X, y, params = CASES[case]
    assert_step_is_capturable(make_estimator(Estimator, **params), X, y)


@pytest.mark.slow
@pytest.mark.parametrize("stage_index", [1, 2, 3], ids=["flow", "student", "filter"])
def test_flow_steps_are_capturable(stage_index):
    X, y, params = CASES["images from noise"]
    assert_step_is_capturable(make_estimator(**params), X, y, stage_index)


def test_history_records_each_network_and_step(Sampler):
    sampler = make_estimator(Sampler, max_iter=60)
    history = sampler.fit(make_features() + 3 * Y[:, None], Y).history_
    classifier = ["classifier"] if Sampler is RegCGANSampler else []
    assert list(history) == ["discriminator", *classifier, "generator"]
    assert set(map(len, history.values())) == {sampler.n_iter_} == {60}
    class_losses = history["classifier" if classifier else "discriminator"]
    assert class_losses[-10:].mean() < class_losses[0] - 0.3


@pytest.mark.parametrize(
    ("verbose", "is_shown"), [(True, True), (False, False), ("auto", False)]
)
def test_progress_bar_follows_verbose(verbose, is_shown, capsys):
    make_estimator(verbose=verbose).fit(make_features(), Y)
    assert ("5/5" in capsys.readouterr().err) == is_shown

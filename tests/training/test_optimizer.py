"""Muon's orthogonalization, and which weights it updates."""

import numpy as np
import pytest
import torch
from torch import nn

from gan_resample.training import OptimizerConfig
from gan_resample.training.optimizer import FunctionalOptimizer, orthogonalize_matrix
from tests.helpers import make_rng


@pytest.mark.parametrize("shape", [(20, 50), (50, 20)])
def test_orthogonalize_matrix_approximates_polar_factor(shape):
    matrix = make_rng().normal(size=shape) * np.geomspace(1, 10, shape[1])
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    result = orthogonalize_matrix(torch.from_numpy(matrix)).numpy()
    assert left.T @ result @ right.T == pytest.approx(np.eye(20), abs=0.33)


def test_orthogonalize_matrix_keeps_zero():
    assert not orthogonalize_matrix(torch.zeros(4, 6)).any()


@pytest.mark.parametrize(
    ("use_muon", "n_outputs", "spectral_norm"),
    [(True, 16, 0.06), (True, 4, 0.01 * 144**0.5), (False, 16, 0.01 * 576**0.5)],
)
def test_muon_updates_only_large_matrices(use_muon, n_outputs, spectral_norm):
    """For a gradient of ones, Adam moves each of the n weights by the learning rate.

    That update has the spectral norm 0.01 * sqrt(n), and Muon's has about 6 * 0.01.
    """
    layer = nn.Conv2d(4, n_outputs, 3).to(memory_format=torch.channels_last)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    config = OptimizerConfig(momentum=0.9, weight_decay=0, use_muon=use_muon)
    loss = layer(torch.ones(1, 4, 3, 3)).sum()
    FunctionalOptimizer(layer, config).step(loss, torch.tensor(0.01))
    update = layer.weight.detach().flatten(1).numpy()
    assert (update < 0).all()
    assert np.linalg.norm(update, 2) == pytest.approx(spectral_norm, rel=0.32)
    assert layer.bias.detach().numpy() == pytest.approx(-0.01)

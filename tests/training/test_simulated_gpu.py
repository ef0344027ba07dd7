"""Tests of the GPU simulator itself, and of the public API on simulated GPUs."""

import copy
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import sparse
from scipy.stats import zscore
from sklearn.naive_bayes import GaussianNB
from torch import nn

from gan_resample import (
    ACGANSampler,
    FSCGANSampler,
    MFCGANSampler,
    RegCGANClassifier,
    RegCGANSampler,
    ResampledClassifier,
)
from gan_resample.images import training_data
from gan_resample.images.basic_augmentation import DIAGONAL, HORIZONTAL, VERTICAL
from gan_resample.images.transform import RandomImageTransform
from tests.training.simulated_gpu import (
    count_pickled_gpu_tensors,
    get_gpu_index,
    simulate_gpus,
)

pytestmark = pytest.mark.filterwarnings("error:The training step cannot be captured")
FAST_PARAMS = {"max_iter": 4, "batch_size": 8, "random_state": 0, "device": "cuda"}
RNG = np.random.default_rng(0)
Y = np.r_[[0] * 26, [1] * 12, [2] * 10]
N_SAMPLES = len(Y)


@pytest.fixture
def simulator():
    with simulate_gpus(2) as simulator:
        yield simulator


def make_gpu_ones():
    return torch.ones(3, device="cuda")


@pytest.mark.parametrize(
    "operation",
    [
        lambda: make_gpu_ones() + torch.ones(3),
        lambda: make_gpu_ones() + torch.ones(3, device="cuda:1"),
        lambda: torch.cat([make_gpu_ones()[:1], torch.ones(3)]),
        lambda: torch.ones(3)[make_gpu_ones().long()],
        lambda: make_gpu_ones().gather(0, torch.zeros(1).long()),
        lambda: make_gpu_ones().numpy(),
        lambda: np.asarray(copy.deepcopy(make_gpu_ones())),
        lambda: torch.rand(3, device="cuda", generator=torch.Generator()),
        lambda: torch.rand(3, generator=torch.Generator("cuda")),
        lambda: nn.Linear(3, 1)(make_gpu_ones()),
        lambda: nn.Linear(3, 1).cuda()(torch.ones(3)),
    ],
)
def test_simulator_rejects_device_mismatch(operation):
    with simulate_gpus(2), pytest.raises((RuntimeError, TypeError), match="device"):
        operation()


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x[0].item(),
        lambda x: bool(x[0]),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: x.new_tensor([1]),
        lambda x: x[[0, 1]],
        lambda x: x.cpu(),
        lambda x: x.tolist(),
        lambda x: torch.ones(1).to(x.device),
        lambda x: x[x[0].long()],
    ],
)
def test_simulator_rejects_sync_during_capture(operation):
    with simulate_gpus():
        operation(x := make_gpu_ones())
        with (
            pytest.raises(RuntimeError, match="capturing"),
            torch.cuda.graph(torch.cuda.CUDAGraph()),
        ):
            operation(x)


class ImageDataset(torch.utils.data.Dataset):
    def __init__(self, samples):
        self.samples = samples

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, i):
        return self.samples[i], 0


class CustomGenerator(nn.Module):
    latent_dim = 4

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(3, 4)
        self.head = nn.Linear(4, 3 * 12 * 12)

    def forward(self, z, labels):
        z = nn.functional.dropout(z + self.embedding(labels), 0.2)
        return self.head(z).sigmoid().view(-1, 3, 12, 12)


def make_backbone(pretrained=False):
    torch.manual_seed(0)
    backbone = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.2), nn.AdaptiveAvgPool2d(1)
    )
    if pretrained:
        nn.init.uniform_(backbone[1].weight)
    return backbone


def make_images(side=12):
    return RNG.integers(0, 256, (N_SAMPLES, 3, side, side), dtype=np.uint8)


def make_table():
    a = RNG.normal(size=N_SAMPLES)
    b = RNG.integers(0, 50, N_SAMPLES)
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "sum": a + b,
            "c": RNG.choice(list("xyz"), N_SAMPLES),
            "incomplete": np.where(a > 1, np.nan, RNG.gamma(2, size=N_SAMPLES)),
            "binary": a > 0,
        }
    )


def make_series():
    """Return a walk, a counter, and binary, sentinel, constant and noise channels."""
    x = RNG.normal(size=(N_SAMPLES, 6, 40))
    x[:, 0] = x[:, 0].cumsum(1)
    x[:, 1] = (abs(x[:, 1]) * 3).round().cumsum(1)
    x[:, 2] = x[:, 2] > 0
    x[:, 3] = np.where(x[:, 3] > 1.5, -999, x[:, 3])
    x[:, 4] = 7
    x[::3, :, 33:] = np.nan
    return x


def make_sentinel_images():
    """Return images with a no-data sentinel, and a binary mask as fourth channel."""
    x = RNG.normal(size=(N_SAMPLES, 4, 40, 40)).astype(np.float32)
    x[:, 3] = x[:, 3] > 0
    x[::2, :3, :9, :9] = -9999
    return x


SMALL_IMAGES = make_images()
LARGE_IMAGES = make_images(40)
RANDOM_WALKS = RNG.normal(size=(N_SAMPLES, 2, 32)).cumsum(2)
SERIES_PARAMS = {"modality": "series", "channel_axis": 1}
CASES = {
    "table": (make_table(), {}),
    "table from noise": (make_table(), {"generator": "noise"}),
    "table, paper": (make_table(), {"generator": "paper"}),
    "dense, paper": (
        RANDOM_WALKS[:, 0],
        {"modality": "vectors", "generator": "paper"},
    ),
    "images, paper": (SMALL_IMAGES, {"generator": "paper"}),
    "categories": (make_table()[["c", "binary"]], {}),
    "dense": (RNG.normal(size=(N_SAMPLES, 70)), {"modality": "vectors"}),
    "sparse": (sparse.random(N_SAMPLES, 300, 0.05, "csr", random_state=0), {}),
    "counts": (sparse.csr_array(RNG.poisson(0.1, (N_SAMPLES, 300))), {}),
    "series": (make_series(), SERIES_PARAMS),
    "univariate series": (
        RNG.normal(size=(N_SAMPLES, 30)).cumsum(1),
        {"modality": "series"},
    ),
    "derived series": (
        np.stack([walks := make_series()[:, 0], np.diff(walks, prepend=0)], 1),
        SERIES_PARAMS,
    ),
    "rectified": (RNG.normal(size=(N_SAMPLES, 70)).clip(0), {"modality": "vectors"}),
    "z-scored": (zscore(RANDOM_WALKS, axis=2), SERIES_PARAMS),
    "min-max": (
        (RANDOM_WALKS - RANDOM_WALKS.min(2, keepdims=True))
        / np.ptp(RANDOM_WALKS, 2, keepdims=True),
        SERIES_PARAMS,
    ),
    "periodic": (
        np.sin(np.arange(32) * np.pi / 8 + RNG.uniform(0, 7, (N_SAMPLES, 2, 1))),
        SERIES_PARAMS,
    ),
    "white noise": (RNG.normal(size=(N_SAMPLES, 2, 32)), SERIES_PARAMS),
    "cutout": (SMALL_IMAGES[:, :, :8, :8], {"batch_size": 320}),
    "small": (SMALL_IMAGES, {}),
    "grey": (SMALL_IMAGES[:, 0] / 255, {"modality": "images"}),
    "large": (LARGE_IMAGES.transpose(0, 2, 3, 1), {}),
    "sentinels and mask": (make_sentinel_images(), {}),
    "sentinels, warped": (make_sentinel_images(), {"generator": "warp"}),
    "dataset": (
        ImageDataset([Image.fromarray(x.transpose(1, 2, 0)) for x in LARGE_IMAGES]),
        {},
    ),
    "noise": (make_images(20), {"generator": "noise"}),
    "grey noise": (make_images(20)[:, :1], {"generator": "noise"}),
    "validated flow": (
        SMALL_IMAGES[:, :, :2, :2],
        {"generator": "noise", "batch_size": 640},
    ),
    "custom generator": (
        SMALL_IMAGES,
        {"generator": CustomGenerator(), "discriminator": make_backbone()},
    ),
    "resnet": (SMALL_IMAGES, {"classifier": "resnet"}),
    "custom classifier": (SMALL_IMAGES, {"classifier": make_backbone()}),
    "pre-trained": (LARGE_IMAGES, {"classifier": make_backbone(True)}),
    "frozen": (LARGE_IMAGES, {"classifier": make_backbone(True).requires_grad_(False)}),
}


def check_estimator_on_gpu(Estimator, case, simulator, y=Y, **overrides):
    """Fit and use an estimator, and assert that it replayed graphs and left the GPU.

    Return the estimator and its pickle.
    """
    X, params = CASES[case]
    model = Estimator(**FAST_PARAMS | params | overrides)
    if Estimator is RegCGANClassifier:
        assert np.isfinite(model.fit(X, y).predict_proba(X)).all()
    else:
        model.fit_resample(X, y)
        samples = model.fit(X, y).sample(3, 1) if overrides else model.sample(3, 1)
        if isinstance(samples, torch.utils.data.Dataset):
            samples[0]
    if hasattr(model, "augmentation_") and case != "dataset":
        batch = torch.tensor(X[:4], device=model.device)
        assert get_gpu_index(model.augmentation_(batch)) == get_gpu_index(batch)
        assert get_gpu_index(
            copy.deepcopy(model.augmentation_).to(model.device)(batch)
        ) == get_gpu_index(batch)
    pickled = pickle.dumps(model)
    assert simulator.event_counts["replays"]
    assert not count_pickled_gpu_tensors(model)
    return model, pickled


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("Estimator", [RegCGANSampler, RegCGANClassifier])
def test_regcgan_trains_on_gpu(Estimator, case, simulator):
    _, pickled = check_estimator_on_gpu(Estimator, case, simulator)
    with simulate_gpus(0):
        if Estimator is RegCGANClassifier:
            pickle.loads(pickled).predict(CASES[case][0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["table", "dense", "sparse", "series", "large", "noise"]
)
@pytest.mark.parametrize("Estimator", [ACGANSampler, MFCGANSampler, FSCGANSampler])
def test_other_objectives_train_on_gpu(Estimator, case, simulator):
    check_estimator_on_gpu(Estimator, case, simulator)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "table",
        "dense",
        "sparse",
        "series",
        "small",
        "dataset",
        "noise",
        "frozen",
        "table from noise",
        "table, paper",
    ],
)
def test_semi_supervised_warm_start_on_second_gpu(case, simulator):
    y = np.where(np.arange(N_SAMPLES) % 5, Y, -1)
    params = {"unlabeled_label": -1, "warm_start": True, "device": "cuda:1"}
    model, _ = check_estimator_on_gpu(RegCGANClassifier, case, simulator, y, **params)
    model.fit(CASES[case][0], y)
    if case != "frozen":
        check_estimator_on_gpu(MFCGANSampler, case, simulator, y, **params)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["small", "noise"])
def test_convolutions_use_bfloat16(case):
    with simulate_gpus(capability=(9, 0)) as simulator:
        check_estimator_on_gpu(RegCGANSampler, case, simulator)
        check_estimator_on_gpu(RegCGANClassifier, case, simulator)
    assert simulator.op_counts["convolution", torch.bfloat16]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "table",
        "dense",
        "sparse",
        "series",
        "large",
        "noise",
        "frozen",
        "table from noise",
    ],
)
def test_graph_replay_matches_eager_training(case, simulator, monkeypatch):
    """The simulated RNG equals the CPU's, so the result must equal that on the CPU."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # Disable bfloat16.
    X, params = CASES[case]
    models = [
        RegCGANClassifier(
            **FAST_PARAMS | params | {"device": device, "max_iter": 6}
        ).fit(X, Y)
        for device in ("cuda", "cpu")
    ]
    np.testing.assert_array_equal(*(fit.predict_proba(X) for fit in models))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["dense", "series", "small"])
def test_estimators_accept_gpu_tensors(case, simulator):
    X, params = CASES[case]
    X = torch.tensor(X, device="cuda")
    y = torch.tensor(Y, device="cuda")
    outputs = MFCGANSampler(**FAST_PARAMS | params).fit_resample(X, y)
    assert list(map(get_gpu_index, outputs)) == [0, 0]
    RegCGANClassifier(**FAST_PARAMS | params).fit(X, Y).predict(X)


@pytest.mark.slow
@pytest.mark.parametrize("X", [SMALL_IMAGES, LARGE_IMAGES])
def test_augmentation_stays_on_gpu_with_flips_and_other_units(
    X, simulator, monkeypatch
):
    allowed_flips = dict.fromkeys((VERTICAL, HORIZONTAL, DIAGONAL), [True] * 3)
    monkeypatch.setattr(
        training_data,
        "search_magnitudes",
        lambda warp, *_: RandomImageTransform(warp, allowed_flips),
    )
    RegCGANClassifier(**FAST_PARAMS).fit(X, Y)
    for X_train in (X, X / 255):
        sampler = MFCGANSampler(**FAST_PARAMS | {"device": "auto"})
        sampler.fit_resample(X_train, Y)
        assert sampler.device_ == "cuda"
        batch = torch.tensor(X[:4], device="cuda")
        for x in (batch, batch / 255, (batch / 255).half(), batch[0], batch[:, :, :9]):
            assert get_gpu_index(sampler.augmentation_(x)) == 0


class SynchronizingBackbone(nn.Flatten):
    def forward(self, x):
        return super().forward(x) / x.max().item()


@pytest.mark.slow
def test_synchronizing_network_runs_eagerly(simulator):
    with pytest.warns(RuntimeWarning, match="reads a value back"):
        RegCGANClassifier(**FAST_PARAMS, classifier=SynchronizingBackbone()).fit(
            SMALL_IMAGES, Y
        )


def test_classifiers_accept_gpu_labels():
    with simulate_gpus():
        y = torch.tensor(Y, device="cuda")
        for model in (
            RegCGANClassifier(**FAST_PARAMS),
            ResampledClassifier(GaussianNB()),
        ):
            assert model.fit(SMALL_IMAGES[:, 0, 0], y).classes_.tolist() == [0, 1, 2]


class HostRandomBackbone(nn.Flatten):
    call_count = 0

    def __init__(self, sample_on_host):
        super().__init__()
        self.sample_on_host = sample_on_host

    def forward(self, x):
        HostRandomBackbone.call_count += self.training
        return super().forward(
            -x if self.training and self.sample_on_host() < 0.5 else x
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "sample_on_host", [lambda: torch.rand(1), lambda: random.random()]
)
def test_host_rng_is_sampled_every_step(sample_on_host, monkeypatch):
    monkeypatch.setattr(HostRandomBackbone, "call_count", 0)
    model = RegCGANClassifier(
        **FAST_PARAMS | {"max_iter": 9}, classifier=HostRandomBackbone(sample_on_host)
    )
    with (
        simulate_gpus(),
        pytest.warns(RuntimeWarning, match="random numbers on the CPU"),
    ):
        model.fit(SMALL_IMAGES, Y)
    assert HostRandomBackbone.call_count == 9


@pytest.mark.parametrize("modality", ["images", "series"])
def test_augmentation_synchronizes_on_first_call_only(modality):
    X = (
        SMALL_IMAGES
        if modality == "images"
        else RNG.normal(size=(N_SAMPLES, 2, 30)).cumsum(2)
    )
    sampler = MFCGANSampler(max_iter=1, modality=modality, random_state=0).fit(X, Y)
    with simulate_gpus() as simulator:
        module = sampler.augmentation_.to("cuda")
        batch = torch.tensor(X, device="cuda")
        module(batch)
        simulator.event_counts.clear()
        module(batch)
        assert not simulator.event_counts["synchronizations"]
        assert not count_pickled_gpu_tensors(module.cpu())

"""Small data sets of each modality, and helpers that inspect a training step."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy.stats import zscore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gan_resample import RegCGANClassifier
from gan_resample.training import BatchProvider, TrainingStep
from tests.helpers import Y, make_blob_images, make_features, make_rng

#: Substrings of the operations whose CUDA kernels use atomic additions.
NONDETERMINISTIC_OPS = (
    "index_put",
    "scatter_add",
    "index_add",
    "upsample_bi",
    "embedding",
)


def make_series():
    """Return series of unequal lengths: a z-scored walk, noise and a binary channel."""
    X = make_features(3 * 20).reshape(-1, 3, 20)
    X[:, 0] = X[:, 0].cumsum(1)
    X[:, 2] = X[:, 2] > 1
    X[::2, :, 15:] = np.nan
    X[:, 0] = zscore(X[:, 0], 1, nan_policy="omit")
    return X


TABLE = np.c_[make_features(), make_rng().integers(3, size=len(Y))]
PARTIAL_LABELS = np.where(np.arange(len(Y)) % 3, Y, -1)
#: (X, y, estimator parameters) by name.
CASES = {
    "table": (TABLE, Y, {}),
    "table from noise": (TABLE, Y, {"generator": "noise"}),
    "table, paper": (np.where(TABLE > 2, np.nan, TABLE), Y, {"generator": "paper"}),
    "unlabeled table": (TABLE, PARTIAL_LABELS, {"unlabeled_label": -1}),
    "warp": (*make_blob_images(shape=(8, 10, 3)), {"generator": "warp"}),
    "translation": (*make_blob_images(shape=(36, 40, 3)), {}),
    "images from noise": (*make_blob_images(shape=(8, 10, 3)), {"generator": "noise"}),
    "grey images from noise": (*make_blob_images(), {"generator": "noise"}),
    "series": (make_series(), Y, {}),
    "unlabeled series": (make_series(), PARTIAL_LABELS, {"unlabeled_label": -1}),
}


def build_training_step(estimator, X, y, stage_index=None):
    """Return the step that a CPU fit of `estimator` builds, before it has run.

    A classifier of images or series first learns its augmentation; by default, that
    stage is skipped.
    """
    if stage_index is None:
        stage_index = isinstance(estimator, RegCGANClassifier) and X.ndim > 2
    outcomes = [{"generator": None} for _ in range(stage_index)] + [InterruptedError]
    with (
        patch(
            "gan_resample.training.trainer._run_training_loop", side_effect=outcomes
        ) as run_loop,
        pytest.raises(InterruptedError),
    ):
        estimator.set_params(device="cpu").fit(X, y)
    return run_loop.call_args.args[0]


class OperationRecorder(TorchDispatchMode):
    """Record each operation, and assert that its tensors are on the meta device."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs, result))))
        assert all(tensor.is_meta or tensor.ndim == 0 for tensor in tensors), func
        self.operations.append((str(func), [tensor.shape for tensor in tensors]))
        return result


def assert_step_is_capturable(estimator, X, y, stage_index=None):
    """Assert that the step stays on its device, is static and is deterministic."""
    stage = build_training_step(estimator, X, y, stage_index).stage
    stage.modules.to("meta")
    step = TrainingStep(stage, torch.Generator(), torch.device("meta"), [])
    traces = []
    for _ in range(2):
        # The meta device has no fused AdamW kernel.
        with (
            patch("gan_resample.training.optimizer.adamw"),
            OperationRecorder() as recorder,
        ):
            step()
        traces.append(recorder.operations)
    assert len(traces[0]) > 100
    assert traces[0] == traces[1]
    names = {name for name, _ in traces[0]}
    assert not [
        name for name in names if any(op in name for op in NONDETERMINISTIC_OPS)
    ]


def read_value(x):
    """Synchronise with the device of `x`, which prevents graph capture."""
    x.sum().item()


def raise_during_capture(x):
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError("This network cannot be captured.")


def add_batch_hook(hook, monkeypatch):
    """Make every training step call `hook` with each of its batches."""
    augment_batch = BatchProvider.augment_batch

    def augment_with_hook(self, x, rng):
        hook(x)
        return augment_batch(self, x, rng)

    monkeypatch.setattr(BatchProvider, "augment_batch", augment_with_hook)

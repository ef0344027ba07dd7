"""Shared by the benchmarks: data loaders, timing and the CTGAN baseline."""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn.datasets import fetch_datasets
from imblearn.over_sampling.base import BaseOverSampler
from imblearn.utils import check_sampling_strategy

from gan_resample.datasets import make_long_tailed, make_step_imbalanced

HAS_CTGAN = find_spec("ctgan") is not None
#: The class imbalances in the RegCGAN paper. "whole" keeps the balanced dataset.
IMBALANCE_VARIANTS = {
    "long-tailed": make_long_tailed,
    "step": make_step_imbalanced,
    "whole": lambda X, y, **_: (X, y),
}


def build_parser(description):
    """Return an argument parser whose help keeps the layout of `description`."""
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def load_tables(directory, names=None):
    """Yield `(name, X, y)` for each NAME.parquet, whose labels are in `target`.

    If `directory` is None, download imbalanced-learn's benchmark datasets instead.
    """
    if directory is None:
        for name, bunch in fetch_datasets(filter_data=names and tuple(names)).items():
            X = pd.DataFrame(bunch.data).add_prefix("x")
            yield name, X, pd.Series(bunch.target)
        return
    for path in sorted(Path(directory).glob("*.parquet")):
        if not names or path.stem in names:
            X = pd.read_parquet(path)
            y = X.pop("target")
            yield path.stem, X, y


def load_arrays(path):
    """Return `X, y, X_test, y_test` from an .npz file."""
    arrays = []
    with np.load(path) as data:
        for split in "train", "test":
            arrays += [data[f"x_{split}"], data[f"y_{split}"].astype(int)]
    return arrays


def subsample_classes(X, y, counts, seed):
    """Return `counts[k]` random samples of each class k, and their labels."""
    rng = np.random.default_rng(seed)
    indices = np.concatenate(
        [rng.permutation(np.flatnonzero(y == k))[:n] for k, n in enumerate(counts)]
    )
    return X[indices], y[indices]


def time_call(function, *args):
    """Return the duration of `function(*args)` in seconds, and its result."""
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


class CTGANSampler(BaseOverSampler):
    """Fit CTGAN to each minority class. No value may be missing."""

    def __init__(self, epochs=300, random_state=None):
        super().__init__()
        self.epochs = epochs
        self.random_state = random_state

    def fit_resample(self, X, y):
        return self._fit_resample(X, np.asarray(y))

    def _fit_resample(self, X, y):
        from ctgan import CTGAN

        categorical = list(X.columns.difference(X.select_dtypes("number").columns))
        tables = [X]
        labels = [y]
        for label, count in check_sampling_strategy("auto", y, "over-sampling").items():
            model = CTGAN(epochs=self.epochs)
            model.set_random_state(self.random_state)
            rows = X[y == label].astype(dict.fromkeys(categorical, object))
            model.fit(rows, categorical)
            tables.append(model.sample(count))
            labels.append(np.full(count, label))
        return pd.concat(tables, ignore_index=True), np.concatenate(labels)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

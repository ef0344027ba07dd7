"""Balanced accuracy of a small CNN after resampling, with and without augmentation.

DATA is the directory that build_data.py writes. For the smallest class, each run also
prints the distance of the synthetic and of the test images to the training images.
"""

from contextlib import nullcontext
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from classifiers import build_small_cnn, fit_predict_proba, resample_images
from common import build_parser, load_arrays, subsample_classes, time_call
from imblearn.over_sampling import SMOTE, RandomOverSampler
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, pairwise_distances_argmin_min

from gan_resample import MFCGANSampler, RegCGANSampler
from gan_resample.images import autoencoder
from gan_resample.images.flow import FlowGenerator, predict_endpoint
from gan_resample.images.flow_training import FLOW_PRESETS

DEFAULT_METHODS = {
    "none": None,
    "copies": RandomOverSampler(),
    "SMOTE": SMOTE(),
    "untrained": MFCGANSampler(max_iter=0),
    "MFC-GAN": MFCGANSampler(),
    "RegCGAN": RegCGANSampler(),
}
METHODS = DEFAULT_METHODS | {
    "noise": MFCGANSampler(generator="noise"),
    "unet": MFCGANSampler(generator="unet"),
    # An ablation: adversarial training has no effect at this learning rate.
    "auto-encoder": MFCGANSampler(generator="noise", learning_rate={"generator": 1e-9}),
}
DATASETS = ["mnist", "cifar10_lt", "breastmnist"]
#: A flip would change the class of a digit or a letter.
FLIPPED_DATASETS = {"cifar10_lt"}
MNIST_CLASS_COUNTS = [4000, 2000, 1000, 750, 500, 350, 200, 100, 60, 40]
FINETUNING_STEPS = 300


class FlowStage(torch.nn.Module):
    """A trained flow or its student as a custom generator, which has no filter."""

    def __init__(self, generator, is_distilled):
        super().__init__()
        self.generator = generator
        self.is_distilled = is_distilled
        self.shape = generator.teacher.basis.scales.shape
        self.latent_dim = self.shape.numel()

    def forward(self, z, labels):
        generator = self.generator
        noise = z.view(-1, *self.shape)
        if self.is_distilled:
            x = predict_endpoint(generator.student, noise, labels)
        else:
            step_count = FLOW_PRESETS["noise"].integration_steps
            x = generator.teacher.integrate(noise, labels, step_count)
        return ((x - generator.low) / (generator.high - generator.low)).clamp(0, 1)


def build_stage_samplers(generator, seed):
    """Return samplers for the unfiltered stages of a `FlowGenerator`."""
    stages = {
        "flow": (False, 0),
        "distilled": (True, 0),
        "fine-tuned": (True, FINETUNING_STEPS),
    }
    return {
        name: MFCGANSampler(
            generator=FlowStage(generator, is_distilled),
            max_iter=steps,
            random_state=seed,
        )
        for name, (is_distilled, steps) in stages.items()
    }


def load_dataset(data_directory, name):
    """Return `X, y, X_test, y_test`. MNIST's training set is made long-tailed."""
    X, y, X_test, y_test = load_arrays(data_directory / "images" / f"{name}.npz")
    if name == "mnist":
        X, y = subsample_classes(X, y, MNIST_CLASS_COUNTS, 0)
    return X, y, X_test, y_test


def extend_pretraining():
    """Return a patch that adds the adversarial stage's steps to the autoencoder's."""
    return patch.object(autoencoder, "STEPS_RATIO", autoencoder.STEPS_RATIO + 1)


def measure_nearest_distance(X, y, X_query, y_query):
    """Return the median RMS distance from `X_query` to `X`, in the smallest class."""
    label = np.bincount(y).argmin()
    queries = X_query[y_query == label].reshape(-1, X[0].size).astype(float)
    references = X[y == label].reshape(-1, X[0].size).astype(float)
    _, distances = pairwise_distances_argmin_min(queries, references)
    return np.median(distances) / X[0].size ** 0.5


def run_trial(args, name, method, seed):
    sampler = METHODS[method] and clone(METHODS[method]).set_params(random_state=seed)
    scores = [score_sampler(args, name, method, sampler, seed)]
    if args.stages and isinstance(getattr(sampler, "generator_", None), FlowGenerator):
        for stage in build_stage_samplers(sampler.generator_, seed).items():
            scores.append(score_sampler(args, name, *stage, seed))
    return pd.concat(scores)


def score_sampler(args, name, method, sampler, seed):
    X, y, X_test, y_test = load_dataset(args.data, name)
    with extend_pretraining() if method == "auto-encoder" else nullcontext():
        seconds, (X_train, y_train) = time_call(resample_images, sampler, X, y)
    if len(y_train) > len(y):
        synthetic = measure_nearest_distance(X, y, X_train[len(y) :], y_train[len(y) :])
        unseen = measure_nearest_distance(X, y, X_test, y_test)
        print(
            f"{name}, {method}: {seconds:.0f} s; "
            f"nearest {synthetic:.1f}, unseen {unseen:.1f}"
        )
    results = []
    for classifier, augment in ("baseline", False), ("augmented", True):
        torch.manual_seed(seed)
        network = build_small_cnn(X, y)
        probabilities = fit_predict_proba(
            network,
            X_train,
            y_train,
            X_test,
            args.steps,
            augment=augment,
            flip=name in FLIPPED_DATASETS,
        )
        predictions = {method: probabilities.argmax(1)}
        if method == "none":
            predictions["prior correction"] = (probabilities / np.bincount(y)).argmax(1)
        for key, predicted in predictions.items():
            score = balanced_accuracy_score(y_test, predicted)
            results.append((name, classifier, key, score))
    return pd.DataFrame(results, columns=["set", "classifier", "method", "score"])


def main():
    parser = build_parser(__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=list(DEFAULT_METHODS)
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=700, help="CNN training steps")
    parser.add_argument(
        "--stages", action="store_true", help="also score a flow's stages"
    )
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    trials = product(args.sets, args.methods, range(args.seeds))
    results = Parallel(args.jobs)(delayed(run_trial)(args, *trial) for trial in trials)
    scores = pd.concat(results, ignore_index=True)
    table = scores.pivot_table("score", "method", ["set", "classifier"], sort=False)
    table["mean", ""] = table.mean(axis=1)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()

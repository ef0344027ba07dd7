"""MFC-GAN's experiment: the rare classes' scores after oversampling with each method.

The GANs have generator="paper". With --counts, one class is cut to each of those sizes,
and is the only rare one. Otherwise the rare classes are those of under a quarter of the
largest's size. Class accuracy is how often a CNN that is trained on the uncut data
assigns a synthetic image of a rare class to that class.
"""

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from classifiers import build_small_cnn, fit_predict_proba, resample_images
from common import build_parser, load_arrays, subsample_classes
from imblearn.over_sampling import SMOTE
from joblib import Parallel, delayed
from sklearn.metrics import precision_recall_fscore_support

from gan_resample import ACGANSampler, FSCGANSampler, MFCGANSampler

GANS = {"AC-GAN": ACGANSampler, "FSC-GAN": FSCGANSampler, "MFC-GAN": MFCGANSampler}
METHODS = ["none", "SMOTE", *GANS]
#: Images of each method in the figure, and for the class accuracy.
PLOTTED_COUNT = 8
SCORED_COUNT = 500


def predict_with_cnn(X, y, X_test, steps, seed):
    torch.manual_seed(seed)
    return fit_predict_proba(build_small_cnn(X, y), X, y, X_test, steps).argmax(1)


def run_trial(args, seed, count, method):
    """Return the rare classes' mean scores, and some of their images with labels.

    Those images are synthetic, or real if there is no resampling.
    """
    X, y, X_test, y_test = load_arrays(args.path)
    counts = np.bincount(y).clip(max=args.max_per_class)
    rare = np.flatnonzero(counts < counts.max() / 4)
    if count:
        counts[args.rare] = count
        rare = [args.rare]
    X, y = subsample_classes(X, y, counts, seed)
    sampler = None
    if method == "SMOTE":
        sampler = SMOTE(random_state=seed)
    elif method in GANS:
        sampler = GANS[method](
            generator="paper", max_iter=args.steps, random_state=seed
        )
    if sampler:
        sampler.set_params(sampling_strategy=dict.fromkeys(rare, counts.max()))
    X_train, y_train = resample_images(sampler, X, y)
    predicted = predict_with_cnn(X_train, y_train, X_test, args.classifier_steps, seed)
    precision, recall, f1, _ = precision_recall_fscore_support(
        y_test, predicted, labels=rare, average="macro", zero_division=0
    )
    result = {"count": count, "method": method}
    result |= {"recall": recall, "precision": precision, "F1": f1}
    print(f"seed {seed}: {result}", flush=True)
    rows = (
        np.arange(len(y), len(y_train)) if sampler else np.flatnonzero(np.isin(y, rare))
    )
    rows = np.random.default_rng(seed).permutation(rows)[:SCORED_COUNT]
    return result, X_train[rows], y_train[rows]


def measure_class_accuracy(args, images, labels):
    """Return the accuracy of one CNN on each array of `images`."""
    X, y, *_ = load_arrays(args.path)
    predicted = predict_with_cnn(X, y, np.concatenate(images), args.classifier_steps, 0)
    boundaries = np.cumsum([len(part) for part in labels])[:-1]
    is_correct = np.split(predicted == np.concatenate(labels), boundaries)
    return [part.mean() for part in is_correct]


def plot_samples(counts, images, path):
    """Save the first seed's images, with a row per method and a panel per count."""
    figure, axes = plt.subplots(
        1, len(counts), figsize=(3.4 * len(counts), 2.3), squeeze=False, sharey=True
    )
    parts = iter(images)
    for ax, count in zip(axes[0], counts, strict=True):
        rows = [np.hstack(next(parts)[:PLOTTED_COUNT]) for _ in METHODS]
        ax.imshow(np.vstack(rows), cmap="gray_r")
        ticks = (np.arange(len(METHODS)) + 0.5) * len(rows[0])
        ax.set_yticks(ticks, ["real", *METHODS[1:]])
        ax.set(xticks=[], title=f"{count:,} real images" if count else "Rare classes")
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main():
    parser = build_parser(__doc__)
    parser.add_argument("path", help="an .npz of images")
    parser.add_argument("--counts", type=int, nargs="+", default=[0])
    parser.add_argument("--rare", type=int, default=2, help="the class to cut")
    parser.add_argument("--max-per-class", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=4500, help="the GANs' max_iter")
    parser.add_argument("--classifier-steps", type=int, default=600)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--figure", help="where to save a figure of samples")
    args = parser.parse_args()
    trials = product(range(args.seeds), args.counts, METHODS)
    outputs = Parallel(1 if torch.cuda.is_available() else -1)(
        delayed(run_trial)(args, *trial) for trial in trials
    )
    results, images, labels = zip(*outputs, strict=True)
    table = pd.DataFrame(results)
    table["class accuracy"] = measure_class_accuracy(args, images, labels)
    print(table.groupby(["count", "method"], sort=False).mean().round(3).to_string())
    if args.figure:
        plot_samples(args.counts, images, args.figure)


if __name__ == "__main__":
    main()

"""RegCGAN's Tables 1 and 2: its classifier, trained from scratch, and a control.

The control has alpha=0, so it has the same network, recipe and steps, and no loss on
generated images. A dataset that is already imbalanced needs `--variants whole`.
"""

from itertools import product

import pandas as pd
import torch
from common import IMBALANCE_VARIANTS, build_parser, load_arrays, time_call
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from gan_resample import RegCGANClassifier

SETTINGS = {
    "default": RegCGANClassifier(),
    "noise": RegCGANClassifier(generator="noise"),
    "gpu": RegCGANClassifier(classifier="resnet", max_iter=15_000),
    "published": RegCGANClassifier(classifier="resnet", generator="paper"),
}
#: The parameters that each method changes.
METHODS = {"RegCGAN": {}, "control": {"alpha": 0}}


def run_trial(args, seed, variant, method):
    X, y, X_test, y_test = load_arrays(args.path)
    X, y = IMBALANCE_VARIANTS[variant](X, y, ratio=args.ratio, random_state=seed)
    model = clone(SETTINGS[args.setting])
    model.set_params(
        max_iter=args.steps or model.max_iter, random_state=seed, **METHODS[method]
    )
    seconds, _ = time_call(model.fit, X, y)
    predicted = model.predict(X_test)
    result = {
        "variant": variant,
        "method": method,
        "accuracy": 100 * accuracy_score(y_test, predicted),
        "balanced accuracy": 100 * balanced_accuracy_score(y_test, predicted),
        "seconds": seconds,
    }
    print(f"seed {seed}: {result}", flush=True)
    return result


def main():
    variants = list(IMBALANCE_VARIANTS)
    parser = build_parser(__doc__)
    parser.add_argument("path", help="an .npz of images")
    parser.add_argument("--variants", nargs="+", choices=variants, default=variants)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--setting", choices=SETTINGS, default="default")
    parser.add_argument("--steps", type=int, help="overrides the setting's max_iter")
    parser.add_argument("--ratio", type=float, default=100, help="imbalance ratio")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    trials = product(range(args.seeds), args.variants, args.methods)
    results = Parallel(1 if torch.cuda.is_available() else -1)(
        delayed(run_trial)(args, *trial) for trial in trials
    )
    means = pd.DataFrame(results).groupby(["variant", "method"], sort=False).mean()
    print(means.round(1).to_string())


if __name__ == "__main__":
    main()

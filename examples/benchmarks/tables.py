"""Downstream scores on each table, computed by `benchmark`.

DATA is the directory that build_data.py writes.
"""

from pathlib import Path

from common import HAS_CTGAN, CTGANSampler, build_parser, load_tables
from sklearn.ensemble import HistGradientBoostingClassifier

from gan_resample import (
    ACGANSampler,
    FSCGANSampler,
    MFCGANSampler,
    RegCGANSampler,
    benchmark,
)

#: Each group's subdirectory and datasets. The group "many" is multiclass.
GROUPS = {
    "small": (
        "tables",
        "abalone hmeq kc1 lending_club mammography oil ozone_8hr satimage stroke "
        "us_crime wine_quality yeast_me2",
    ),
    "large": ("tables", "adult creditcard fraud_oracle give_me_some_credit"),
    "many": ("classes", "chess_krk covertype yeast"),
}
CLASSIFIER = HistGradientBoostingClassifier(l2_regularization=1, early_stopping=False)
#: MFC-GAN without the trained generator, without source weighting, and without both.
ABLATIONS = {
    "frozen generator": MFCGANSampler(learning_rate={"generator": 1e-12}),
    "no ranking": MFCGANSampler(class_loss_weight=1),
    "untrained": MFCGANSampler(max_iter=0),
}
#: The default generator, and generator="noise" with each GAN objective.
NOISE_METHODS = {
    "perturbation": MFCGANSampler(),
    "paper": MFCGANSampler(generator="paper"),
    "no class term": MFCGANSampler(generator="noise", class_loss_weight=1),
} | {
    sampler_class.__name__: sampler_class(generator="noise")
    for sampler_class in (MFCGANSampler, RegCGANSampler, ACGANSampler, FSCGANSampler)
}
if HAS_CTGAN:
    # These epochs take about as long as generator="paper". CTGAN's default is 300.
    NOISE_METHODS["CTGAN"] = CTGANSampler(epochs=30)


def select_methods(group, args):
    """Return the `methods` argument of `benchmark`."""
    decision_rule = "prior correction" if group == "many" else "tuned threshold"
    baselines = ["class weights", decision_rule, "random copies", "SMOTE"]
    names = [*baselines, "MFC-GAN", "RegCGAN", "ResampledClassifier"]
    methods = {name: name for name in names} | ABLATIONS
    if args.noise:
        methods = {"SMOTE": "SMOTE"} | NOISE_METHODS
    return {name: methods[name] for name in args.methods or methods}


def load_group(group, args):
    """Return the selected datasets of `group` by name, without duplicate rows."""
    subdirectory, names = GROUPS[group]
    names = [name for name in names.split() if not args.sets or name in args.sets]
    datasets = {}
    for name, X, y in load_tables(args.data / subdirectory, names) if names else ():
        # Duplicates in different folds would reward memorisation.
        is_first = ~X.duplicated()
        datasets[name] = (X[is_first], y[is_first])
    return datasets


def main():
    parser = build_parser(__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--sets", nargs="+", help="only these datasets of the groups")
    parser.add_argument("--methods", nargs="+", help="only these methods")
    parser.add_argument("--noise", action="store_true", help='use generator="noise"')
    parser.add_argument("--folds", type=int, default=3, help="each has its own seed")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--memory", help="a cache directory, to resume a run")
    args = parser.parse_args()
    for group in args.groups:
        if datasets := load_group(group, args):
            result = benchmark(
                datasets,
                methods=select_methods(group, args),
                classifier=CLASSIFIER,
                cv=args.folds,
                n_jobs=args.jobs,
                memory=args.memory,
                random_state=0,
            )
            print(f"\n{group}\n{result}")
            for metric in "F1", "AP":
                print(f"\n{metric}\n{result.get_table(metric).round(3).to_string()}")


if __name__ == "__main__":
    main()

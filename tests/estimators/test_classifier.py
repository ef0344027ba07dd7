"""RegCGANClassifier: conformance, probabilities and input checks in `predict`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from gan_resample import RegCGANClassifier
from tests.helpers import (
    MINORITY_MASK,
    N_SAMPLES,
    Y,
    make_blob_images,
    make_estimator,
    make_rng,
)


@pytest.mark.slow
@parametrize_with_checks(
    [make_estimator(RegCGANClassifier, max_iter=40, batch_size=32)]
)
def test_classifier_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_predict_handles_missing_and_unseen_values(library):
    columns = {
        "amount": pd.Series(make_rng().normal(size=N_SAMPLES) + 5 * Y).mask(
            make_rng(1).random(N_SAMPLES) < 0.1
        ),
        "city": np.where(
            MINORITY_MASK, "Oslo", make_rng().choice(["Bern", "Graz"], N_SAMPLES)
        ),
        "when": pd.date_range("2020", periods=N_SAMPLES)[
            make_rng().permutation(N_SAMPLES)
        ],
    }
    y = np.array(["ok", "fraud"])[Y]
    model = make_estimator(RegCGANClassifier, max_iter=100).fit(
        library.make_frame(columns), y
    )
    unseen = {
        "amount": [np.nan, np.nan, 1e9, -np.inf, -50],
        "city": ["Oslo", "Graz", "Oslo", "Bern", "Lima"],
        "when": pd.to_datetime(["2031", None, "1999", "2020", "2020"]),
    }
    assert model.predict(library.make_frame(unseen)).tolist() == [
        "fraud",
        "ok",
        "fraud",
        "ok",
        "ok",
    ]
    with pytest.raises(ValueError, match="'amount' holds text"):
        model.predict(library.make_frame(unseen | {"amount": list("abcde")}))
    with pytest.raises(ValueError, match="same order"):
        model.predict(library.make_frame(dict(reversed(unseen.items()))))


@pytest.mark.slow
def test_predict_proba_assumes_uniform_prior():
    """The boundary lies midway between two Gaussians, regardless of class counts."""
    y = np.repeat([0, 1], [4000, 400])
    X = make_rng().normal(size=(len(y), 1)) + 2 * y[:, None]
    model = RegCGANClassifier(random_state=0).fit(X, y)
    expected = 1 / (1 + np.exp(-2 * (np.array([0, 1, 2]) - 1)))
    assert model.predict_proba([[0], [1], [2]])[:, 1] == pytest.approx(
        expected, abs=0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "params", [{}, {"generator": "noise"}, {"classifier": "resnet"}]
)
def test_classifier_learns_images(params):
    model = make_estimator(RegCGANClassifier, max_iter=40, **params).fit(
        *make_blob_images((60, 6))
    )
    assert model.score(*make_blob_images((30, 30), seed=1)) > 0.9
    with pytest.raises(ValueError, match="unlike those in fit"):
        model.predict(make_blob_images(shape=(8, 8))[0])


@pytest.mark.slow
def test_image_predict_proba_assumes_uniform_prior():
    """One constant image makes up 20% of the minority and 10% of the majority."""
    X, y = make_blob_images((200, 20), (6, 6))
    X[:20] = X[-4:] = 100
    model = make_estimator(RegCGANClassifier, max_iter=300, batch_size=32)
    probabilities = [
        model.set_params(random_state=seed).fit(X, y).predict_proba(X[:1])[0, 1]
        for seed in range(3)
    ]
    assert np.mean(probabilities) == pytest.approx(2 / 3, abs=0.12)


def fit_classifier(X):
    return make_estimator(RegCGANClassifier, max_iter=100, batch_size=64).fit(X, Y)


@pytest.mark.slow
def test_classifier_learns_time_of_day():
    def make_timestamps(seed):
        hours = 24 * make_rng(seed).integers(300, size=N_SAMPLES) + np.where(Y, 2, 14)
        return pd.DataFrame({"when": pd.to_datetime(hours, unit="h")})

    assert fit_classifier(make_timestamps(0)).score(make_timestamps(1), Y) > 0.97


@pytest.mark.slow
def test_predict_proba_clips_infinity():
    model = fit_classifier((make_rng().normal(size=N_SAMPLES) + 3 * Y)[:, None])
    infinite, large = model.predict_proba([[np.inf], [1e9]])
    np.testing.assert_allclose(infinite, large, atol=1e-6)


@pytest.mark.slow
def test_predict_rejects_text_column_turned_numeric():
    model = fit_classifier(pd.DataFrame({"code": np.where(Y, "7", "X")}))
    with pytest.raises(ValueError, match="'code' holds numeric codes"):
        model.predict(pd.DataFrame({"code": [7]}))


@pytest.mark.slow
def test_predict_rejects_reordered_integer_columns():
    X = pd.DataFrame({0: Y, 1: 1 - Y})
    with pytest.raises(ValueError, match="another order"):
        fit_classifier(X).predict(X[[1, 0]])


@pytest.mark.slow
def test_fit_accepts_mixed_type_column_names():
    X = pd.DataFrame({0: Y, "b": 1 - Y})
    assert fit_classifier(X).score(X, Y) == 1


@pytest.mark.slow
@pytest.mark.parametrize("id_type", [str, int])
def test_classifier_learns_high_cardinality_categories(id_type):
    is_risky = make_rng().random(300) < 0.2
    shop = make_rng(1).integers(300, size=6000)
    X = pd.DataFrame(
        {"shop": list(map(id_type, shop)), "x": make_rng(2).normal(size=6000)}
    )
    X["shop"] = "s" + X["shop"] if id_type is str else X["shop"]
    model = make_estimator(RegCGANClassifier, max_iter=60, batch_size=64)
    assert (
        model.fit(X[:4000], is_risky[shop[:4000]]).score(
            X[4000:], is_risky[shop[4000:]]
        )
        > 0.97
    )


def test_predict_rejects_changed_column_type_or_name():
    X = pd.DataFrame({"when": pd.date_range("2020", periods=N_SAMPLES), 7: Y})
    model = make_estimator(RegCGANClassifier).fit(X, Y)
    with pytest.raises(ValueError, match="'when' holds numbers, but held times"):
        model.predict(X.astype({"when": "int64"}))
    with pytest.raises(ValueError, match="the column 8"):
        model.predict(X.rename(columns={7: 8}))


def test_predict_rejects_reordered_pixel_columns():
    images, y = make_blob_images()
    X = pd.DataFrame(images.reshape(len(y), -1)).add_prefix("p")
    model = make_estimator(RegCGANClassifier, image_shape=(12, 12)).fit(X, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[sorted(X)])

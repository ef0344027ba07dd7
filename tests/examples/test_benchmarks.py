"""Smoke tests: each benchmark script runs, with its patches, and prints its results."""

import io
import os
import re
import signal
from contextlib import redirect_stdout
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
import torch
from lightgbm import LGBMClassifier

from gan_resample import MFCGANSampler
from tests.helpers import Y, make_features
from tests.training.simulated_gpu import simulate_gpus


def read_row(output, label):
    """Return the numbers that follow `label` in the last line that has any."""
    pattern = rf"(?:^|\s){re.escape(label)}((?:[ :]+-?[\d.]+)+)"
    rows = re.findall(pattern, output, re.MULTILINE)
    assert rows, f"No row {label!r} in:\n{output}"
    return [float(number) for number in rows[-1].replace(":", "").split()]


def assert_scores(output, labels, maximum=1):
    """Assert that each of `labels` has a row of scores, which are not all zero."""
    for label in labels:
        scores = read_row(output, label)
        assert min(scores) >= 0
        assert 0 < max(scores) <= maximum


@pytest.fixture
def small_workloads(import_script, monkeypatch, request):
    """Replace the simulated timing datasets with small ones."""
    workloads = import_script("workloads")
    make_table = workloads.make_gaussian_table
    make_images = workloads.make_images

    def make_small_table(row_count, column_count=30, *args, **kwargs):
        # Series are reshaped from 384 columns, and the relation search needs ten.
        if column_count != 384:
            column_count = 10 if "search" in request.node.name else 2
        return make_table(60, column_count, 2, 0.3)

    def make_small_images(image_count, size, channel_count=3):
        return make_images(30, 8, channel_count)

    make_small_counts = partial(workloads.make_sparse_counts, 60, 300)
    monkeypatch.setattr(workloads, "make_gaussian_table", make_small_table)
    monkeypatch.setattr(workloads, "make_images", make_small_images)
    monkeypatch.setattr(workloads, "make_sparse_counts", make_small_counts)


def test_build_data_writes_dataset(run_script, import_script, monkeypatch, tmp_path):
    csv = b"x,defects\n1,False\n?,False\n3,True\n"
    common = import_script("sources.common")
    monkeypatch.setattr(common, "urlopen", Mock(return_value=io.BytesIO(csv)))
    output = run_script("build_data", tmp_path, "--only", "kc1")
    assert output == "tables/kc1.parquet: (3, 2), classes of [2, 1]\n"
    table = pd.read_parquet(tmp_path / "tables" / "kc1.parquet")
    np.testing.assert_array_equal(table, [[1, 0], [np.nan, 0], [3, 1]])


def test_builders_reach_their_download(import_script, monkeypatch):
    """The series are excluded, because they need aeon or wfdb."""
    download = Mock(side_effect=URLError("offline"))
    for module, name in [
        ("common", "urlopen"),
        ("categories", "fetch_openml"),
        ("tables", "fetch_openml"),
        ("tables", "fetch_covtype"),
        ("texts", "fetch_20newsgroups"),
    ]:
        monkeypatch.setattr(import_script(f"sources.{module}"), name, download)
    for path, build in import_script("sources").BUILDERS.items():
        if not path.startswith("series/"):
            with pytest.raises(URLError, match="offline"):
                build()


def test_build_data_lists_failures(run_script, import_script, monkeypatch, tmp_path):
    common = import_script("sources.common")
    monkeypatch.setattr(common, "urlopen", Mock(side_effect=URLError("offline")))
    with pytest.raises(SystemExit, match=r"kc1.*offline>\n.*mnist.*offline"):
        run_script("build_data", tmp_path, "--only", "kc1", "mnist")


@pytest.mark.slow
def test_categories_scores_methods(run_script, data_directory):
    methods = ["none", "source categories"]
    output = run_script(
        "categories", data_directory, "--classifiers", "native", "--methods", *methods
    )
    scores = read_row(output, "native")
    assert len(scores) == 2 * len(methods)
    assert min(scores) > 0.8


@pytest.mark.slow
def test_figures_writes_images(run_script, data_directory, tmp_path):
    (tmp_path / "figures").mkdir()
    code = "import matplotlib.pyplot as plt\nplt.plot([0, 1])"
    (tmp_path / "page.md").write_text(f"```python\n{code}\n```")
    output = run_script(
        "figures",
        data_directory,
        DOCS_DIRECTORY=tmp_path,
        SAMPLES_PER_SOURCE=1,
        PAGE_FIGURES={"page.md": ["line"]},
    )
    assert {path.name for path in tmp_path.glob("figures/*")} == {
        "front.png",
        "line.png",
    }
    assert len(read_row(output, "loan_int_rate")) == 3


@pytest.mark.slow
@pytest.mark.usefixtures("small_workloads")
def test_gpu_writes_report(run_script, import_script, monkeypatch, tmp_path):
    gpu = import_script("gpu")
    cases = list(gpu.generate_cases(None))
    assert len(cases) == 12
    path = tmp_path / "report.txt"
    with simulate_gpus():
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Simulated GPU")
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 0)
        run_script("gpu", path, "--seeds", 1, generate_cases=lambda _: cases[:1])
    assert path.read_text().startswith("Simulated GPU")
    assert len(read_row(path.read_text(), "table, 1,000 x 30")) == 3


def test_images_scores_methods(run_script, data_directory):
    methods = ["none", "SMOTE", "MFC-GAN"]
    options = ["--sets", "mnist", "--seeds", 1, "--steps", 2]
    output = run_script("images", data_directory, *options, "--methods", *methods)
    assert_scores(output, [*methods, "prior correction"])
    assert re.search(r"mnist, MFC-GAN: \d+ s; nearest [\d.]+, unseen 0.0", output)


@pytest.mark.slow
def test_images_ablation_extends_pretraining(run_script, data_directory, stage_steps):
    options = ["--sets", "mnist", "--seeds", 1, "--steps", 1]
    output = run_script("images", data_directory, *options, "--methods", "auto-encoder")
    assert_scores(output, ["auto-encoder"])
    *_, pretraining_steps, adversarial_steps = stage_steps
    assert pretraining_steps > 2 * adversarial_steps


@pytest.mark.slow
def test_larger_than_memory_checks_result(run_script, import_script):
    """The workers are threads of this process, so the kill signal is only recorded."""
    make_cluster = import_script("larger_than_memory").LocalCluster
    kill = Mock()
    output = run_script(
        "larger_than_memory",
        "--worker-gib",
        1e-5,
        PARTITION_ROWS=1000,
        COLUMN_COUNT=4,
        LocalCluster=lambda **options: make_cluster(
            **options | {"processes": False, "protocol": "tcp", "memory_limit": None}
        ),
        os=SimpleNamespace(getpid=os.getpid, kill=kill),
    )
    kill.assert_called_once_with(os.getpid(), signal.SIGKILL)
    assert output.endswith("exact counts: True\nsame result: True\n")


@pytest.mark.slow
def test_mfcgan_comparison_scores_methods(run_script, data_directory, tmp_path):
    output = run_script(
        "mfcgan_comparison",
        data_directory / "images" / "balanced.npz",
        *["--rare", 1, "--counts", 10, "--classifier-steps", 20, "--seeds", 1],
        *["--figure", tmp_path / "samples.png"],
    )
    assert len(read_row(output, "MFC-GAN")) == 4
    assert_scores(output, ["MFC-GAN", "SMOTE"])
    assert (tmp_path / "samples.png").stat().st_size


@pytest.mark.slow
def test_images_scores_flow_stages(run_script, data_directory):
    options = ["--sets", "cifar10_lt", "--seeds", 1, "--steps", 1, "--stages"]
    output = run_script("images", data_directory, *options, "--methods", "noise")
    assert_scores(output, ["noise", "flow", "distilled", "fine-tuned"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "methods"),
    [
        ("probe", ["none", "prior correction", "SMOTE", "MFC-GAN"]),
        ("classifier", ["frozen", "fine-tuned"]),
        ("finetune", ["weighted sampler", "logit adjustment", "MFC-GAN"]),
    ],
)
def test_photos_scores_methods(run_script, data_directory, task, methods):
    import timm

    output = run_script(
        "photos",
        *[task, data_directory, "--seeds", 1],
        FINETUNING_STEPS=2,
        load_backbone=partial(
            timm.create_model,
            "test_resnet",
            pretrained_cfg_overlay={"input_size": (3, 16, 16)},
        ),
    )
    assert_scores(output, methods)


def test_photos_times_dataset(run_script, import_script):
    dataset = partial(import_script("photos").JpegDataset, 40, 2, 16)
    output = run_script("photos", "dataset", JpegDataset=dataset)
    assert re.fullmatch(r"fit: .* GiB\na real item: .* ms\na synthetic .* ms\n", output)


@pytest.mark.slow
def test_regcgan_pretrained_scores_probes(run_script, data_directory, tmp_path):
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    ResNetModel(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"size": 16}')
    output = run_script(
        "regcgan_pretrained",
        data_directory / "photos" / "clothing.npz",
        *["--model", tmp_path, "--variants", "whole", "--max-per-class", 8],
        *["--seeds", 1],
    )
    assert_scores(output, ["whole", "standardised", "unit length"], maximum=100)


@pytest.mark.slow
def test_regcgan_table_scores_methods(run_script, data_directory):
    output = run_script(
        "regcgan_table",
        data_directory / "images" / "balanced.npz",
        *["--variants", "step", "--ratio", 3, "--steps", 1, "--seeds", 1],
    )
    for method in "RegCGAN", "control":
        accuracy, balanced_accuracy, _ = read_row(output, method)
        assert 0 < accuracy == balanced_accuracy <= 100  # The test set is balanced.


@pytest.mark.slow
def test_series_scores_methods(run_script, data_directory):
    methods = ["none", "SMOTE", "fixed warp", "MFCGANSampler", "RegCGANClassifier"]
    output = run_script(
        "series",
        *[data_directory / "series", "--seeds", 0, "--methods", *methods],
        CNN_STEPS=2,
    )
    assert_scores(output, methods, maximum=100)
    assert read_row(output, "none")[1] == 100  # Trees fit their training set.


def test_series_prints_timings(run_script, data_directory):
    output = run_script(
        "series", data_directory / "series", "--timing", TIMING_SHAPES=[(1, 16)]
    )
    assert output.count("s per dataset") == 4
    assert read_row(output, "220 series of 1 channels and 16 steps")


def run_in_process(command, cwd):
    """Replace `subprocess.check_output` for ``python -c``, whose start-up is slow."""
    with redirect_stdout(io.StringIO()) as output:
        exec(command[-1], {})
    return output.getvalue()


@pytest.mark.slow
@pytest.mark.usefixtures("small_workloads")
@pytest.mark.parametrize(
    ("part", "label", "column_count"),
    [
        ("peers", "LightGBM", 3),
        ("public", "cifar10_lt", 1),
        ("search", "5,000 x 1,000", 2),
        ("first_call", "1,000 x 30", 3),
        ("busy", "500 images of 16 x 16", 2),
        ("containers", "pyarrow", 4),
        ("memory", "2,800,000 x 30", 3),
    ],
)
def test_speed_times_part(
    run_script, import_script, monkeypatch, data_directory, part, label, column_count
):
    # LightGBM's threads busy-wait when other tests occupy the cores.
    monkeypatch.setattr("lightgbm.LGBMClassifier", partial(LGBMClassifier, n_jobs=1))
    speed = import_script("speed")
    time_seeds = speed.time_seeds
    output = run_script(
        "speed",
        *[data_directory, "--parts", part],
        SAMPLERS={"MFC-GAN": speed.MFCGAN},
        HAS_CTGAN=False,
        CONTAINER_SAMPLE_COUNT=10,
        time_seeds=lambda sampler, X, y, seed_count=1: time_seeds(sampler, X, y, 1),
        subprocess=Mock(check_output=run_in_process),
    )
    assert len(read_row(output, label)) == column_count


@pytest.mark.slow
def test_synthesis_scores_methods(run_script, data_directory):
    options = ["--sets", "adult", "--seeds", 1, "--methods", "real", "likelihood"]
    output = run_script("synthesis", data_directory, *options)
    _, realism, auc, membership = read_row(output, "real")
    assert (realism, auc, membership) == (1, 1, 1)
    assert len(read_row(output, "likelihood")) == 5


@pytest.mark.slow
def test_synthesis_prints_simulations(run_script):
    output = run_script(
        "synthesis",
        *["--seeds", 1],
        SMALL_CLASS_SIZES=[20],
        MEMBERSHIP_TABLE_SHAPE=(100, 2),
        WIDE_TABLE_SHAPE=(100, 5),
    )
    assert output.count("class of 20") == 2
    assert read_row(output, "AUC")[0] >= 0.5
    assert read_row(output, "correlation error")[0] < 0.3


@pytest.mark.slow
def test_tables_scores_methods(run_script, data_directory):
    output = run_script(
        "tables",
        *[data_directory, "--groups", "small", "--folds", 2],
        *["--methods", "SMOTE", "frozen generator"],
    )
    average_precisions = read_row(output, "abalone")
    assert len(average_precisions) == 3
    assert min(average_precisions) > 0.8


@pytest.mark.slow
def test_keel_ranks_methods(run_script, import_script, tmp_path):
    classifier = import_script("keel").CLASSIFIERS["neighbours"]
    output = run_script(
        "keel",
        *["--folds", 2, "--figures", tmp_path],
        HALVES={"test": "a b"},
        CLASSIFIERS={"neighbours": classifier},
        load_dataset=lambda name: (make_features(), Y),
        build_methods=lambda: ["class weights", "tuned threshold", "SMOTE", "MFC-GAN"],
    )
    assert "Failed: []" in output
    assert_scores(output, ["class weights", "SMOTE", "MFC-GAN"])
    assert {path.stem for path in tmp_path.iterdir()} == {"ranks_test", "gains_test"}


@pytest.mark.slow
def test_unlabeled_scores_pools(run_script, data_directory):
    output = run_script(
        "unlabeled",
        *[data_directory / "tables", "--set", "abalone", "--seeds", 1],
        TEST_SIZE=40,
        POOL_SIZE=30,
        RESAMPLED_PER_CLASS=30,
    )
    assert output.count("skewed pool") == 2
    assert_scores(output, ["no pool", "even pool", "skewed pool"], maximum=100)


@pytest.mark.slow
def test_validity_counts_violations(run_script, import_script, data_directory):
    methods = import_script("validity").METHODS
    output = run_script(
        "validity",
        *[data_directory / "categories", "--raw", data_directory / "raw", "--seeds", 1],
        METHODS={name: methods[name] for name in ("SMOTE", "MFC-GAN")},
        PLANTED_ROW_COUNT=150,
    )
    real, smote, _ = read_row(output, "rate is in its grade's range")
    assert real == 0 < smote
    row_count, smote_count, gan_count, _ = read_row(output, "shops")
    assert (row_count, gan_count) == (80, 0)
    assert smote_count > 70  # Interpolation adds decimals.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "label"), [("scores", "itself"), ("two-classes", "MFC-GAN")]
)
def test_vectors_scores_methods(run_script, import_script, data_directory, part, label):
    build_samplers = import_script("vectors").build_samplers
    output = run_script(
        "vectors",
        *[part, data_directory / "texts", "--seeds", 0],
        build_samplers=lambda *args: {"MFC-GAN": build_samplers(*args)["MFC-GAN"]},
    )
    assert "TF-IDF" in output
    assert_scores(output, [label])


@pytest.mark.slow
def test_vectors_prints_timings(run_script, tmp_path):
    output = run_script(
        "vectors",
        *["timing", tmp_path],
        build_samplers=lambda y, seed: {"MFC-GAN": MFCGANSampler(random_state=seed)},
        TIMING_SHAPES={"sparse": [(400, 50)]},
    )
    assert "simulated, sparse (400, 50)" in output
    assert read_row(output, "MFC-GAN")[0] > 0


def test_warm_start_scores_starts(run_script, data_directory):
    options = ["--sets", "abalone", "--steps", 1]
    output = run_script("warm_start", data_directory / "tables", *options)
    assert_scores(output, ["cold", "warm"])

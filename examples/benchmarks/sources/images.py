"""Images and photographs, as uint8 with the channels last."""

import gzip
import re
from zipfile import ZipFile

import numpy as np
from scipy.io import loadmat

from . import urls
from .common import (
    download_file,
    make_long_tail,
    sample_class_indices,
    subsample_splits,
)

# Training images by class, in the alphabetical order of the class directories.
CIFAR10_COUNTS = [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]
CLOTHING_COUNTS = [60, 12, 134, 18, 201, 90, 40, 27, 8, 300]
# By digit: a long tail in the order of the digits' real frequencies.
SVHN_COUNTS = [50, 3000, 1798, 1078, 646, 387, 232, 139, 83, 30]


def load_npz(url, pattern):
    """Download an .npz file, in which `pattern` names the images and labels."""
    file = np.load(download_file(url))
    arrays = {}
    for split in "train", "test":
        x, y = (file[name.format(split)] for name in pattern)
        arrays |= {f"x_{split}": x, f"y_{split}": y.ravel()}
    return arrays


def load_image_archive(url, directories, size, counts, test_limit):
    """Return centre crops of a zip file's images, which has a directory per class.

    `directories` are regular expressions for the training and the test directory.
    """
    archive = ZipFile(download_file(url))
    splits = []
    for directory in directories:
        pattern = re.compile(rf"[^/]+/({directory})/[^/]+/[^/]+\.(jpg|png)")
        files = sorted(filter(pattern.fullmatch, archive.namelist()))
        _, y = np.unique([file.split("/")[-2] for file in files], return_inverse=True)
        splits.append((np.array(files), y))

    return load_pixels(archive, subsample_splits(*splits, counts, test_limit), size)


def load_pixels(archive, arrays, size, mode="RGB"):
    """Replace the file names in `arrays` with a centre crop of each image."""
    from PIL import Image, ImageOps

    def load_image(file):
        image = Image.open(archive.open(file)).convert(mode)
        return np.asarray(ImageOps.fit(image, (size, size)))

    for key in "x_train", "x_test":
        arrays[key] = np.stack([load_image(file) for file in arrays[key]])
    return arrays


def load_svhn(counts=None, test_limit=400):
    """Return SVHN, either whole or with `counts` training images by digit."""
    splits = []
    chunks = [f"data_svhn_chunks/train_chunk_{index}.mat" for index in range(4)]
    for names in chunks, ["data/test_32x32.mat"]:
        files = [loadmat(download_file(f"{urls.SVHN}/{name}")) for name in names]
        x = np.concatenate([file["X"].transpose(3, 0, 1, 2) for file in files])
        # SVHN labels the digit 0 as 10.
        splits.append((x, np.concatenate([file["y"].ravel() for file in files]) % 10))
    if counts is None:
        counts = np.bincount(splits[0][1])
        test_limit = len(splits[1][1])
    return subsample_splits(*splits, counts, test_limit)


def load_emnist(max_count=300, min_count=20, test_count=100):
    """Split E-MNIST Balanced's test images, with the class frequencies of ByMerge."""

    def read_idx(name, header_length):
        file = download_file(f"{urls.EMNIST}/emnist-{name}-ubyte.gz")
        return np.frombuffer(
            gzip.decompress(file.read()), np.uint8, offset=header_length
        )

    x = read_idx("balanced-test-images-idx3", 16).reshape(-1, 28, 28).mT
    y = read_idx("balanced-test-labels-idx1", 8)
    frequencies = np.bincount(read_idx("bymerge-train-labels-idx1", 8))
    counts = (max_count * frequencies / frequencies.max()).round().clip(min=min_count)
    test = sample_class_indices(y, [test_count] * len(counts))
    train = np.setdiff1d(np.arange(len(y)), test)
    return subsample_splits(
        (x[train], y[train]), (x[test], y[test]), counts.astype(int), test_count
    )


BUILDERS = {
    "images/breastmnist.npz": lambda: load_npz(
        urls.BREASTMNIST, ["{}_images", "{}_labels"]
    ),
    "images/cifar10_lt.npz": lambda: load_image_archive(
        urls.CIFAR10, ["train", "test"], 32, CIFAR10_COUNTS, 500
    ),
    "images/emnist.npz": load_emnist,
    "images/svhn_lt.npz": lambda: load_svhn(SVHN_COUNTS),
    "whole/svhn.npz": load_svhn,
    "whole/cifar10.npz": lambda: load_image_archive(
        urls.CIFAR10, ["train", "test"], 32, [5000] * 10, 1000
    ),
    "whole/cifar100.npz": lambda: load_image_archive(
        urls.CIFAR100, ["train", "test"], 32, [500] * 100, 100
    ),
    "images/mnist.npz": lambda: load_npz(urls.MNIST, ["x_{}", "y_{}"]),
    "photos/clothing.npz": lambda: load_image_archive(
        urls.CLOTHING, ["train", "validation|test"], 64, CLOTHING_COUNTS, 80
    ),
    "photos/scenes.npz": lambda: load_image_archive(
        urls.SCENES,
        ["datasets/seg_train", "datasets/seg_test"],
        64,
        make_long_tail(400, 10, 6),
        90,
    ),
}

"""Declare the constructor parameters of the GAN estimators.

Each parameter is one dataclass field that holds its type, default, constraints and
documentation. The estimators inherit these dataclasses, which gives them the explicit
``__init__`` signature that scikit-learn's ``get_params`` and ``clone`` inspect.
"""

# `define_parameter` returns a `dataclasses.field`, which is a valid default.
# ruff: noqa: RUF009

# `dataclass` would otherwise evaluate the annotations and trigger the lazy imports.
from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from inspect import cleandoc
from numbers import Integral, Real
from textwrap import indent
from typing import Any

import numpy as np
from imblearn.over_sampling.base import BaseOverSampler
from sklearn.utils._param_validation import Interval, StrOptions
lazy import torch

lazy from ..modalities import MODALITIES

AUTO = StrOptions({"auto"})
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
RANDOM_STATE_CONSTRAINTS = ["random_state", np.random.Generator]


def define_parameter(default: Any, constraints: Any, doc: str) -> Any:
    """Return the dataclass field of one estimator parameter.

    Parameters
    ----------
    default : object
        The default value.
    constraints : list or callable
        The valid values, in the notation of scikit-learn's ``_parameter_constraints``.
        Constraints that import torch are wrapped in a function, so that they are
        evaluated only in ``fit``.
    doc : str
        The numpydoc type on the first line, followed by the description.
    """
    return field(default=default, metadata={"constraints": constraints, "doc": doc})


@dataclass(kw_only=True, repr=False, eq=False)
class SamplerParameters:
    """The parameters that only the samplers have."""

    sampling_strategy: Any = define_parameter(
        "auto",
        BaseOverSampler._parameter_constraints["sampling_strategy"],
        """str, float, dict or callable
        The number of samples of each class after resampling, as in imbalanced-learn's
        SMOTE. "auto" oversamples every class to the size of the largest.""",
    )
    constraints: Any = define_parameter(
        None,
        [None, callable, list, tuple],
        """callable or list of callables
        Validity checks, for every modality except images. Each takes rows in the
        container type of X and returns a boolean mask of the valid ones. Every
        synthetic row satisfies them. A real row that violates one stays in the result,
        but is not the source of any synthetic row.""",
    )


@dataclass(kw_only=True, repr=False, eq=False)
class CommonParameters:
    """The parameters of all the GAN estimators."""

    random_state: Any = define_parameter(
        None,
        RANDOM_STATE_CONSTRAINTS,
        """int, RandomState or Generator
        Makes the result reproducible on a given device. With None, the seed is drawn
        from NumPy's global state, which ``np.random.seed`` sets.""",
    )
    modality: str = define_parameter(
        "auto",
        lambda: [StrOptions({"auto", *MODALITIES})],
        """{"auto", "table", "vectors", "series", "images"}
        The type of data. "auto" infers it from X, and raises if X is ambiguous.
        Vectors have many homogeneous columns, such as embeddings or TF-IDF; setting a
        parameter that applies only to tables makes "auto" select "table" instead.
        Series of shape (n_samples, n_timesteps) need ``modality="series"``.""",
    )
    categorical_features: Any = define_parameter(
        "auto",
        [AUTO, "array-like"],
        """\"auto" or array-like
        Numeric columns to treat as categorical, as names, indices or a boolean mask.
        Text, boolean and category columns are detected automatically.""",
    )
    numeric_features: Any = define_parameter(
        "auto",
        [AUTO, "array-like"],
        """\"auto" or array-like
        Columns to treat as numeric even if they look like IDs or categories.""",
    )
    image_shape: tuple[int, ...] | None = define_parameter(
        None,
        [None, tuple, list],
        """tuple of int
        Interpret each row of a 2-D X as a flattened image of this shape.""",
    )
    channel_axis: int | str = define_parameter(
        "auto",
        [AUTO, Integral],
        """{"auto", 1, -1}
        The channel axis of images or series, if the shape of X is ambiguous.""",
    )
    unlabeled_label: Any = define_parameter(
        None,
        [None, Real, str],
        """number or str
        The value of y that marks unlabeled samples, such as -1 or NaN. They are used
        for semi-supervised training and are dropped from the result.""",
    )
    max_iter: Any = define_parameter(
        "auto",
        [AUTO, Interval(Integral, 0, None, closed="left")],
        """int or "auto"
        The number of optimizer steps. 0 leaves the networks untrained. For a table
        with ``generator="noise"``, training stops early when the held-out loss stops
        improving or the network starts to memorize rows. For a sampler's flow of
        images, it counts the flow's steps, and the later stages are in proportion.""",
    )
    batch_size: int | str = define_parameter(
        "auto",
        [AUTO, Interval(Integral, 1, None, closed="left")],
        """int or "auto"
        The number of real samples per step. Each step generates the same number.""",
    )
    learning_rate: float | dict[str, float] | str = define_parameter(
        "auto",
        [AUTO, POSITIVE, Mapping],
        """float, dict or "auto"
        Adam's peak learning rate: one for all networks, or a dict with any of the keys
        "generator", "discriminator" and, for RegCGAN, "classifier".""",
    )
    class_loss_weight: float | str = define_parameter(
        "auto",
        [AUTO, NON_NEGATIVE],
        """float or "auto"
        The weight of the class term in the generator loss; the papers use 1. For
        tables, a value above 1 also upweights high-confidence real rows as sources.""",
    )
    instance_noise: float | str = define_parameter(
        "auto",
        [AUTO, NON_NEGATIVE],
        """float or "auto"
        The standard deviation of the noise added to the inputs of the discriminator
        and the classifier. 0, as in the papers, also disables the augmentation,
        pre-training and filter of image generators from noise, and RegCGAN's FixMatch
        loss on unlabeled samples.""",
    )
    generator: Any = define_parameter(
        "auto",
        lambda: [
            StrOptions({"auto", "warp", "noise", "unet", "paper"}),
            torch.nn.Module,
        ],
        """{"auto", "warp", "noise", "unet", "paper"} or torch.nn.Module
        "auto" perturbs real samples; it warps small images and translates larger ones
        by whole pixels. For tables and images, "noise" generates from noise and a label
        alone. "paper" is the published algorithm, for tables, dense vectors and arrays
        of images: G(z, y), trained from scratch by the objective alone, with the
        published values of the "auto" parameters. For RegCGAN on images those include
        30,000 steps, which need a GPU. It makes no privacy promise. For images, "warp"
        warps at any size, "unet" is like "noise" with a network sized for a GPU,
        and a module is copied and used as the generator.""",
    )
    discriminator: Any = define_parameter(
        "auto",
        lambda: [AUTO, torch.nn.Module],
        """\"auto" or torch.nn.Module
        For images, a custom backbone for the discriminator. It is copied.""",
    )
    warm_start: bool = define_parameter(
        False,
        ["boolean"],
        """bool
        Start from the weights of the previous fit, which must have had the same
        columns and classes.""",
    )
    device: str | torch.device = define_parameter(
        "auto",
        lambda: [str, torch.device],
        """str or torch.device
        The training device: "cpu", "cuda" or "cuda:N". "auto" selects a GPU that torch
        supports, except for a sampler of tables, vectors or series, which trains in the
        time that CUDA takes to start. Images are also sampled and predicted on it.""",
    )
    verbose: bool | str = define_parameter(
        "auto",
        [AUTO, "verbose"],
        """bool or "auto"
        Whether to show a progress bar. "auto" shows it after 2 seconds, and only in a
        terminal or a notebook.""",
    )

    @property
    def _parameter_constraints(self) -> dict[str, Any]:
        """The constraints that scikit-learn's ``_validate_params`` checks."""
        declared = {f.name: f.metadata.get("constraints") for f in fields(self)}
        return {
            name: constraints() if callable(constraints) else constraints
            for name, constraints in declared.items()
            if constraints
        }


@dataclass(kw_only=True, repr=False, eq=False)
class RegCGANParameters:
    """The additional parameters of the RegCGAN estimators."""

    alpha: float = define_parameter(
        0.5,
        [Interval(Real, 0, 1, closed="both")],
        """float
        The weight of the classifier's loss on generated samples, from 0 to 1.""",
    )
    classifier: Any = define_parameter(
        "auto",
        lambda: [StrOptions({"auto", "resnet"}), torch.nn.Module],
        """{"auto", "resnet"} or torch.nn.Module
        For images, the classifier's backbone. "resnet" is sized for a GPU, and a module
        is copied.""",
    )


COMMON_ATTRIBUTES = """\
classes_ : ndarray of shape (n_classes,)
    The sorted class labels.
n_features_in_ : int
    The number of columns, or of values in one series or image.
feature_names_in_ : ndarray of shape (n_features,)
    The column names. Defined only if they are all strings.
modality_ : str
    The modality that X was interpreted as.
n_iter_ : int
    The number of optimizer steps in the last fit.
history_ : dict of str to ndarray
    The loss of each network at each step. For a table with ``generator="noise"``,
    "likelihood" and "held-out" are the losses of maximum-likelihood pre-training. For
    a flow of images, they are "flow", "distillation" and, in a long run, "held-out".
generator_ : torch.nn.Module
    The trained generator, on the CPU.
augmentation_ : torch.nn.Module
    For series and warped images, the learned random transform. It takes a batch in the
    units of X and stores no real data.
device_ : str
    The device that was used for training.
relations_ : list of str
    The relations detected between columns. A synthetic row satisfies those that its
    source satisfies. Empty with ``generator="paper"``, which enforces none.
schema_ : DataFrame
    For tables, the inferred type of each column and how its values are generated.
"""
SAMPLER_ATTRIBUTES = """\
sampling_strategy_ : dict
    The number of samples to generate for each class.
synthetic_mask_ : ndarray of shape (n_samples_new,)
    After ``fit_resample``, True for the synthetic samples of the result.
source_indices_ : ndarray of shape (n_samples_new,)
    After ``fit_resample``, the index in X of the real sample that each sample of the
    result equals or was derived from; -1 if it was generated from noise. Use
    ``weights[source_indices_]`` or ``groups[source_indices_]`` to align such arrays
    with the result.
"""
REGCGAN_ATTRIBUTES = """\
classifier_ : torch.nn.Module
    The trained classifier, on the CPU. It maps encoded samples to logits.
"""


def add_docstring_sections[T](*attribute_docs: str) -> Callable[[T], T]:
    """Return a class decorator that inserts the Parameters and Attributes sections.

    They replace ``{sections}`` in the class docstring. Parameters come from the
    dataclass fields, and `attribute_docs` follow `COMMON_ATTRIBUTES`.
    """

    def insert_sections(cls: Any) -> Any:
        text = "Parameters\n----------\n"
        for parameter in fields(cls):
            type_doc, description = cleandoc(parameter.metadata["doc"]).split("\n", 1)
            text += f"{parameter.name} : {type_doc}, default={parameter.default!r}\n"
            text += indent(description, "    ") + "\n"
        text += "\nAttributes\n----------\n" + COMMON_ATTRIBUTES
        text += "".join(attribute_docs)
        # `python -OO` strips the docstring.
        cls.__doc__ = (cls.__doc__ or "").replace("{sections}\n", text)
        return cls

    return insert_sections

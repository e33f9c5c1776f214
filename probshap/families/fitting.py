"""Fit a family, chosen by name or given as an object."""

from importlib import import_module
from typing import Any

from probshap.common.checks import require_choice, require_count
from probshap.common.precision import float64
from probshap.families.base import Family, FeatureModel
from probshap.tables import Training

# Each lives in the module of its name, which is imported only when it is asked for.
FAMILIES = {
    "auto": "AutoFamily",
    "gaussian": "GaussianFamily",
    "copula": "CopulaFamily",
    "mixture": "MixtureFamily",
    "categorical": "CategoricalFamily",
    "empirical": "EmpiricalFamily",
    "tree": "TreeFamily",
    "vaeac": "VaeacFamily",
    "regression": "RegressionFamily",
}


def fit(
    X: Any, family: str | Family = "auto", *, weights: Any = None, seed: int = 0
) -> FeatureModel:
    """Learn a posterior over the joint distribution of a table's columns.

    Parameters
    ----------
    X
        The training table: a pandas or polars DataFrame, or an array of rows by columns.
    family
        "auto", "gaussian", "copula", "mixture", "categorical", "empirical", "tree", "vaeac" or
        "regression", or a configured object from `probshap.families`.
    weights
        A sampling weight for each row. Only their ratios matter.
    seed
        Fixes whatever is random in the fit.

    Returns
    -------
    FeatureModel
        Reusable for any predictor, graph and kind.

    Examples
    --------
    >>> import numpy as np, probshap as ps
    >>> ps.fit(np.random.default_rng(0).normal(size=(100, 3)), "gaussian")
    <FeatureModel 'gaussian' over 3 columns, exact posterior>
    """
    return fit_training(Training.read(X, weights), family, require_count("seed", seed, least=0))


def fit_training(training: Training, family: str | Family, seed: int) -> FeatureModel:
    """As `fit`, for a table that has been read."""
    if isinstance(family, str):
        require_choice("family", family, FAMILIES)
        family = family_class(family)()
    if isinstance(family, type) or not isinstance(family, Family):
        raise TypeError(
            f"`family` must be a name, or an object with a method `fit(training, seed)`, not "
            f"{family!r}."
        )
    with float64():
        features = family.fit(training, seed)
    features.training = training
    return features


def family_class(name: str) -> type[Family]:
    return getattr(import_module(f"probshap.families.{name}"), FAMILIES[name])

"""Fit a family, chosen by name or given as an object."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from numpy.typing import ArrayLike

from probshap.common.checks import require_choice, require_count, warn_of
from probshap.common.precision import float64
from probshap.common.types import TableLike
from probshap.families.base import Family, FeatureModel
from probshap.tables import Training
from probshap.tables.clusters import Labels

# Each is imported only when it is asked for, from the module of its name. "auto" is "mechanisms".
FAMILIES = {
    "mechanisms": "AutoFamily",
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
# The families whose module has another name.
_MODULES = {"auto": "mechanisms", "empirical": "resampling.empirical", "tree": "resampling.tree"}


def fit(
    X: TableLike,
    family: str | Family = "auto",
    *,
    weights: ArrayLike | None = None,
    clusters: str | Labels | None = None,
    mechanisms: Mapping[Any, Callable[[Mapping[Any, Any]], Any]] | None = None,
    seed: int = 0,
) -> FeatureModel:
    """Learn a posterior over the joint distribution of a table's columns.

    Parameters
    ----------
    X
        The training table: a pandas or polars DataFrame, or an array of rows by columns.
    family
        "auto" (a mechanism for each column, also called "mechanisms"), "gaussian", "copula",
        "mixture", "categorical", "empirical", "tree", "vaeac" or "regression", or a configured
        object from `probshap.families`.
    weights
        A sampling weight for each row. Only their ratios matter.
    clusters
        A label for each row, such as its patient or site, or the name of an index level or of a
        column, which stays a feature. Clusters, and not rows, are then independent. By default an
        index is used if its repeated labels mark similar rows.
    mechanisms
        Your own function for some columns; the others are fitted. It takes a mapping from the
        column's parents to their values, and returns the value or a numpyro distribution. It may
        declare parameters with `numpyro.sample`, whose posterior NUTS finds.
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
    seed, family = require_count("seed", seed, least=0), read_family(family)
    for argument, value in (("mechanisms", mechanisms), ("clusters", clusters)):
        if value is not None and not _is_default(family):
            raise ValueError(f"`{argument}` needs the default family; leave `family` out.")
    if mechanisms is not None:
        family = type(family)(mechanisms)  # type: ignore[call-arg]
    training = Training.read(X, weights, clusters=clusters)
    if training.clusters is not None and not _is_default(family):
        ignored = "The table's index marks clusters of similar rows, which this family ignores"
        warn_of([f"{ignored}, so its intervals may be too narrow. The default family uses them."])
    return fit_training(training, family, seed)


def fit_training(training: Training, family: str | Family, seed: int) -> FeatureModel:
    """As `fit`, for a table that has been read."""
    family = read_family(family)
    with float64():
        features = family.fit(training, seed)
    features.training, features.fitted_by = training, (family, seed)
    features.notes = {"clusters": None, **features.notes}
    return features


def read_family(family: str | Family) -> Family:
    if isinstance(family, str):
        require_choice("family", family, FAMILIES)
        family = family_class(family)()
    if isinstance(family, type) or not isinstance(family, Family):
        raise TypeError(
            f"`family` must be a name, or an object with a method `fit(training, seed)`, not "
            f"{family!r}."
        )
    return family


def _is_default(family: Family) -> bool:
    return isinstance(family, family_class("auto"))


def family_class(name: str) -> type[Family]:
    module = import_module(f"probshap.families.{_MODULES.get(name, name)}")
    return getattr(module, FAMILIES[name])

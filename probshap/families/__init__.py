"""Models of the features' joint distribution, which draw some columns given others.

The configurable families, such as `TreeFamily`, are imported on first use.
"""

from typing import TYPE_CHECKING

from probshap.families.base import Family, FeatureModel, Query, Step, Stream
from probshap.families.fitting import FAMILIES, family_class, fit
from probshap.families.gaussian import Gaussian, GaussianFamily

if TYPE_CHECKING:
    from probshap.families.categorical import CategoricalFamily
    from probshap.families.copula import CopulaFamily
    from probshap.families.mechanisms import AutoFamily, Mechanisms
    from probshap.families.mixture import MixtureFamily
    from probshap.families.regression import RegressionFamily
    from probshap.families.resampling.empirical import EmpiricalFamily
    from probshap.families.resampling.tree import TreeFamily
    from probshap.families.vaeac import VaeacFamily

__all__ = [
    "AutoFamily",
    "CategoricalFamily",
    "CopulaFamily",
    "EmpiricalFamily",
    "Family",
    "FeatureModel",
    "Gaussian",
    "GaussianFamily",
    "Mechanisms",
    "MixtureFamily",
    "Query",
    "RegressionFamily",
    "Step",
    "Stream",
    "TreeFamily",
    "VaeacFamily",
    "fit",
]


def __getattr__(name: str) -> type:
    if name == "Mechanisms":
        from probshap.families.mechanisms import Mechanisms

        return Mechanisms
    for family, class_name in FAMILIES.items():
        if name == class_name:
            return family_class(family)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

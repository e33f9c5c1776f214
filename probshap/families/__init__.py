"""Feature distributions: each draws some columns given others, under a posterior."""

from probshap.families.base import Family, FeatureModel, Query, Step, Stream
from probshap.families.fitting import fit
from probshap.families.gaussian import Gaussian

__all__ = ["Family", "FeatureModel", "Gaussian", "Query", "Step", "Stream", "fit"]

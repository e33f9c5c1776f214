"""Users' models, behind one interface: the mean output over each block of samples."""

from probshap.predictors.base import Predictor
from probshap.predictors.draws import PredictorDraws
from probshap.predictors.wrapping import wrap

__all__ = ["Predictor", "PredictorDraws", "wrap"]

"""Games: the value of each coalition, for each row and posterior draw."""

from probshap.games.background import BackgroundGame
from probshap.games.base import Game, Request, Schedule, Values
from probshap.games.metering import Meter
from probshap.games.sampled import SampledGame

__all__ = ["BackgroundGame", "Game", "Meter", "Request", "SampledGame", "Schedule", "Values"]

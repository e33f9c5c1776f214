"""Games: the mean prediction under each intervention, for each row and posterior draw."""

from probshap.engine.games.background_table import BackgroundGame
from probshap.engine.games.base import Game, Request, Schedule, Values
from probshap.engine.games.runner import Runner
from probshap.engine.games.sampled import SampledGame

__all__ = ["BackgroundGame", "Game", "Request", "Runner", "SampledGame", "Schedule", "Values"]

"""Share a posterior's samples between its centre and its draws' departures from that."""

from dataclasses import dataclass

import numpy as np

from probshap.engine import Setting
from probshap.engine.games import SampledGame
from probshap.engine.games.allocation import LARGEST_BLOCK, floor_power

_USUAL_DRAWS = 100
# The least and the most for a row, unless there are very many coalitions.
_CENTRE = 3 * 2**14, 2**17
_WALKS, _AT_ROWS = 80, 8000
_FEWEST_WALKS, _MOST_WALKS = 64, 512
_PREFIXES, _LONG_WALK = 550, 16
_CYCLES = 4
_MANY_ENTRIES = 500
_MOST_PREFIXES, _MOST_WEIGHTS = 2**16, 2**23
_CENTRE_WALKS = 4096

SETS = 16
"""A centre's walks come in this many independent sets, whose spread gives its error."""

MOST_WALKING = 256
"""With more players, the weights of enough walks would take too much memory."""


@dataclass(frozen=True)
class Budget:
    """Predictions for one row and posterior draw."""

    centre: float
    departure: float

    @classmethod
    def usual(cls, game: SampledGame, coalitions: int, per_walk: int, walked: bool) -> "Budget":
        """The default, if one pass through all the players takes `per_walk` predictions.

        `walked` says that the centre comes from walks too.

        With trees, a departure's noise over its size grows as the fourth root of the training
        rows, since ever fewer samples cross a threshold. More walks make up for that.
        """
        features = game.sampler.features
        rows = _AT_ROWS if features.training is None else features.training.effective_size
        walks = np.clip(_WALKS * np.sqrt(rows / _AT_ROWS), _FEWEST_WALKS, _MOST_WALKS)
        least = 32 * coalitions
        if walked:
            least = min(_CENTRE_WALKS, game.least_paired * most_orders(per_walk)) * per_walk
        centre = max(np.clip(128 * coalitions, *_CENTRE), least) / _USUAL_DRAWS
        departure = max(walks * per_walk * features.effort, game.sampler.fewest_per_draw)
        return cls(
            float(centre) * features.effort / game.effort_divisor,
            float(departure) / game.effort_divisor,
        )

    @property
    def total(self) -> float:
        return self.centre + self.departure

    def scaled_to(self, total: float) -> "Budget":
        return Budget(self.centre * total / self.total, self.departure * total / self.total)

    def per_entry(self, entries: int, least: int) -> int:
        """The samples of each entry in each of the two replicates."""
        return _nearest_power(max(self.departure / 2 / entries, least))

    def walks(self, players: int, least: int) -> tuple[int, int]:
        """The orders of each replicate, an even number, and the samples along each.

        More orders are better than more samples, but each brings new masks to prepare for.
        """
        walks, usual = self.departure / 2 / players, max(_PREFIXES / players, 4)
        orders = np.clip(walks / _LONG_WALK, usual, _LONG_WALK * usual)
        samples = _nearest_power(max(walks / orders, least))
        return 2 * max(round(walks / samples / 2), 2), samples

    def centre_walks(self, players: int, draws: int, block: int) -> tuple[int, int]:
        """The orders in each of a centre's sets, and the samples along each.

        Both are powers of two, as Sobol nets need. More orders gain far more than more samples.
        """
        walks = _nearest_power(self.centre * draws / players / SETS)
        orders = max(min(walks // block, floor_power(most_orders(players) / SETS)), 2)
        return orders, max(walks // orders, block)


def common_block(setting: Setting, centre: np.ndarray, departure: int) -> int:
    """The samples in a slot, for entries with these counts, so that one compilation serves both.

    A slot has one posterior draw, and a centre's replicate should go through all of them a few
    times, unless there are many entries to share them out. Larger slots are faster.
    """
    game = setting.case.game
    assert isinstance(game, SampledGame)
    assert setting.draws is not None
    floor = 8 if len(centre) > _MANY_ENTRIES else 1
    wanted = max(np.median(centre) / (_CYCLES * len(setting.draws)), floor)
    return max(min(floor_power(wanted), departure, LARGEST_BLOCK), game.least_paired)


def most_orders(players: int) -> int:
    return min(_MOST_PREFIXES, _MOST_WEIGHTS // players) // players


def _nearest_power(number: float) -> int:
    return floor_power(number * 2**0.5)

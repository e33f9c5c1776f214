"""What the engine asks of a game, and what it gets back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np

from probshap.common.thinning import thin
from probshap.games.metering import Meter
from probshap.predictors import Predictor


@dataclass(frozen=True)
class Schedule:
    """How samples are laid out. It follows from the settings, never from the rows.

    Attributes
    ----------
    replicates
        Independent repeats of each coalition's samples, whose spread measures the noise.
    block
        Counts of samples are multiples of this.
    per_row
        The samples of one replicate and draw, over all coalitions.
    """

    replicates: int
    block: int
    per_row: int


@dataclass(frozen=True)
class Request:
    """Coalitions to evaluate, as masks of coalitions by columns.

    Attributes
    ----------
    present
        The columns that are set. Together with the seed, they choose the random numbers.
    shown
        The columns in which the predictor sees the row's own value: the present ones and, for a
        direct part, one more.
    unseen
        One mask of the columns whose values the feature model has never seen. They are shown,
        but tell nothing about the others.
    start, stop
        For each coalition, the span of samples in each replicate.
    draws
        The numbers of the posterior draws, or None for a single plug-in estimate.
    frozen
        Whether every draw uses the plug-in distribution, so that only the predictor varies.
    """

    present: np.ndarray
    shown: np.ndarray
    unseen: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    draws: np.ndarray | None
    schedule: Schedule
    frozen: bool = False

    def __len__(self) -> int:
        return len(self.present)

    @property
    def draw_count(self) -> int:
        return 1 if self.draws is None else len(self.draws)

    @property
    def feature_draws(self) -> np.ndarray | None:
        """The draws of the feature model, or None if all use the plug-in distribution."""
        return None if self.frozen else self.draws

    def versions(self, predictor: Predictor) -> np.ndarray:
        """The predictor's own draw for each of ours."""
        if predictor.draws is None or self.draws is None:
            return np.zeros(self.draw_count, dtype=int)
        return thin(self.draws, predictor.draws)

    def take(self, kept: np.ndarray) -> "Request":
        """Some of the coalitions."""
        parts = {name: getattr(self, name)[kept] for name in ("present", "shown", "start", "stop")}
        return replace(self, **parts)


@dataclass
class Values:
    """Coalition values and their Monte Carlo noise.

    Attributes
    ----------
    mean
        (rows, outputs, draws, coalitions).
    noise
        (rows, outputs, draws, replicates, coalitions): each replicate's deviation, scaled so
        that the squares add up to the variance of `mean`. One draw stands for all if the game
        has `common_noise`.
    mass
        For each coalition, how much these samples count beside others of the same coalition.
    diagnostics
        Each is (rows, coalitions), and larger is worse.
    """

    mean: np.ndarray
    noise: np.ndarray
    mass: np.ndarray
    diagnostics: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_replicates(cls, replicates: np.ndarray, mass: np.ndarray) -> "Values":
        """From (rows, outputs, draws, replicates, coalitions), which is overwritten."""
        mean, count = replicates.mean(axis=3), replicates.shape[3]
        replicates -= mean[:, :, :, None]
        replicates /= np.sqrt(count * (count - 1))
        return cls(mean, replicates, mass.astype(float))

    @classmethod
    def join(cls, parts: list["Values"], rows: int) -> "Values":
        """The parts' coalitions side by side. A part with one row stands for all rows."""

        def joined(arrays: list[np.ndarray]) -> np.ndarray:
            return np.concatenate([np.broadcast_to(a, (rows, *a.shape[1:])) for a in arrays], -1)

        diagnostics = {
            name: joined([p.diagnostics.get(name, np.zeros((1, len(p.mass)))) for p in parts])
            for name in {name for part in parts for name in part.diagnostics}
        }
        mean, noise = joined([p.mean for p in parts]), joined([p.noise for p in parts])
        return cls(mean, noise, np.concatenate([part.mass for part in parts]), diagnostics)

    def blank(self, rows: int, coalitions: int) -> "Values":
        """Values of no samples yet, with as many outputs, draws and replicates as these."""
        mean, noise = (
            np.zeros((rows, *a.shape[1:-1], coalitions)) for a in (self.mean, self.noise)
        )
        return Values(mean, noise, np.zeros(coalitions))

    def take(self, kept: np.ndarray | slice) -> "Values":
        """Some of the coalitions."""
        diagnostics = {name: worst[:, kept] for name, worst in self.diagnostics.items()}
        return Values(self.mean[..., kept], self.noise[..., kept], self.mass[kept], diagnostics)

    def add(self, where: np.ndarray | slice, other: "Values") -> None:
        """Pool further samples of the coalitions at `where` into these."""
        share = other.mass / (self.mass[where] + other.mass)
        for own, new in ((self.mean, other.mean), (self.noise, other.noise)):
            own[..., where] = (
                new if share.min() == 1 else own[..., where] * (1 - share) + new * share
            )
        self.mass[where] += other.mass
        self.note(where, other.diagnostics)

    def note(self, where: np.ndarray | slice, diagnostics: dict[str, np.ndarray]) -> None:
        """Keep the worse of our diagnostics and these."""
        for name, worst in diagnostics.items():
            own = self.diagnostics.setdefault(name, np.zeros((len(self.mean), len(self.mass))))
            own[:, where] = np.maximum(own[:, where], worst)


class Game(ABC):
    """Evaluates coalitions. It knows nothing of players or weights.

    Attributes
    ----------
    common_noise
        Whether all coalitions and draws use the same samples. If not, their noise is independent.
    centred_draws
        Whether the mean of the draws is the exact posterior mean.
    most_samples
        The number of samples beyond which nothing is gained.
    """

    common_noise: bool = False
    centred_draws: bool = False
    most_samples: float = np.inf

    @abstractmethod
    def default_samples(self, coalitions: int, posterior: bool) -> int:
        """The mean number of samples per coalition and draw, if the user gives none."""

    @abstractmethod
    def schedule(
        self,
        weights: np.ndarray,
        absent: np.ndarray,
        samples: int,
        posterior: bool,
        earlier: Schedule | None,
    ) -> tuple[np.ndarray, Schedule]:
        """Share out samples: a count for each replicate of each coalition but the full one.

        `weights` is players by coalitions and `absent` each coalition's share of absent columns.
        Work done under an `earlier` schedule must stay usable.
        """

    @abstractmethod
    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, meter: Meter
    ) -> Values:
        """The requested values for encoded `rows` (rows, columns)."""

    def predictions(self, request: Request, predictor: Predictor) -> int:
        """How many predictions one row of a request takes."""
        samples = int((request.stop - request.start).sum())
        return samples * request.schedule.replicates * request.draw_count

    def interactions(self, predictor: Predictor, membership: np.ndarray) -> np.ndarray:
        """A rough measure of how much each player interacts, which guides sampled weights."""
        return np.ones(len(membership))

    def inert(self, membership: np.ndarray) -> np.ndarray:
        """A mask of the players known to move no other column, and so to have no indirect part."""
        return np.zeros(len(membership), dtype=bool)

    def finish(self, values: Values, counts: np.ndarray) -> Values:
        """Adjust pooled values for the number of samples behind them."""
        return values

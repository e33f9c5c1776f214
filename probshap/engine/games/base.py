"""What the engine asks of a game, and what it gets back."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from probshap.common.thinning import thin
from probshap.engine.games.runner import Runner
from probshap.predictors import Predictor

type Diagnostics = dict[str, np.ndarray]


@dataclass(frozen=True)
class Schedule:
    """How samples are laid out. It follows from the settings, never from the rows.

    Attributes
    ----------
    replicates
        Independent repeats of each entry's samples, whose spread measures the noise.
    block
        Counts of samples are multiples of this.
    per_row
        About how many samples one row takes in all.
    """

    replicates: int
    block: int
    per_row: int


@dataclass(frozen=True)
class Request:
    """Interventions to evaluate. Each is an entry along the first axis of the arrays.

    Attributes
    ----------
    present
        (entries, columns): the columns that are set, and so can move others.
    shown
        The columns in which the predictor sees the row's own value: the present ones, values that
        the feature model has never seen, and the player of a direct part.
    streams
        (entries, bytes): a label for each entry. Equal labels give equal random numbers.
    start, stop
        For each entry, the span of its stream that each replicate uses.
    draws
        The numbers of the posterior draws, or None for a plug-in estimate.
    pooled
        Whether an entry's samples are spread over the draws, which gives its posterior mean.
        If not, each draw gets all of them.
    groups
        For each draw, a number. Draws with the same one share their random numbers.
    frozen
        Whether every draw uses the plug-in distribution, so that only the predictor varies.
    changes
        Columns whose value in every row is replaced by these.
    few_rows
        Whether the call has so few rows that they are best drawn one at a time.
    mediators, held, held_under
        For parts through mediators: masks (mediators, columns); for each entry, the number of the
        mediator that it holds, from 1, or 0 for none; and the columns that are set in the sample
        from which that mediator takes its values. Both samples have the same random numbers.
    """

    present: np.ndarray
    shown: np.ndarray
    streams: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    schedule: Schedule
    draws: np.ndarray | None = None
    pooled: bool = False
    groups: np.ndarray | None = None
    frozen: bool = False
    changes: Mapping[int, float] = field(default_factory=dict)
    few_rows: bool = False
    mediators: np.ndarray | None = None
    held: np.ndarray | None = None
    held_under: np.ndarray | None = None

    @classmethod
    def of(
        cls, shown: np.ndarray, unseen: np.ndarray, counts: np.ndarray, schedule: Schedule
    ) -> "Request":
        """Coalitions as masks of columns, each with a stream of its own."""
        streams = np.packbits(shown, axis=1)
        return cls(shown & ~unseen, shown, streams, np.zeros_like(counts), counts, schedule)

    def __len__(self) -> int:
        return len(self.present)

    @property
    def draw_count(self) -> int:
        """The length of the values' axis of draws."""
        return 1 if self.draws is None or self.pooled else len(self.draws)

    @property
    def feature_draws(self) -> np.ndarray | None:
        """The draws of the feature model, or None if all use the plug-in distribution."""
        return None if self.frozen else self.draws

    @property
    def is_shared(self) -> bool:
        """Whether it shows nothing of a row, so that one evaluation serves all rows."""
        return not np.delete(self.shown, list(self.changes), axis=1).any()

    def versions(self, predictor: Predictor) -> np.ndarray:
        return versions(predictor, self.draws)

    def digest(self) -> bytes:
        """A hash of all its fields."""
        hashed = hashlib.sha256()
        for value in vars(self).values():
            is_array = isinstance(value, np.ndarray)
            hashed.update(repr(value.shape if is_array else value).encode())
            hashed.update(value.tobytes() if is_array else b"")
        return hashed.digest()

    def for_draws(self, kept: slice) -> "Request":
        """The same entries under some of the draws."""
        draws, groups = (None if a is None else a[kept] for a in (self.draws, self.groups))
        return replace(self, draws=draws, groups=groups)

    def take(self, kept: np.ndarray | slice) -> "Request":
        """Some of the entries."""
        names = ("present", "shown", "streams", "start", "stop", "held", "held_under")
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{name: a[kept] for name, a in arrays.items() if a is not None})


@dataclass
class Values:
    """The mean prediction under each entry, and its Monte Carlo noise.

    Attributes
    ----------
    mean
        (rows, outputs, draws, entries).
    noise
        (rows, outputs, replicates, entries): each replicate's deviation, scaled so that the
        squares add up to the variance of `mean`. All draws share it.
    mass
        For each entry, how much these samples count beside others of the same entry.
    diagnostics
        The sampler's worst figures for each row.
    """

    mean: np.ndarray
    noise: np.ndarray
    mass: np.ndarray
    diagnostics: Diagnostics = field(default_factory=dict)

    @classmethod
    def join(cls, parts: list["Values"], rows: int) -> "Values":
        """The parts' entries side by side. A part with one row stands for all rows."""

        def joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
            whole = [np.broadcast_to(a, (rows, *a.shape[1:])) for a in arrays]
            return np.concatenate(whole, axis=-1) if whole[1:] else whole[0]

        found = worst(part.diagnostics for part in parts)
        return cls(
            joined(part.mean for part in parts),
            joined(part.noise for part in parts),
            np.concatenate([part.mass for part in parts]),
            {name: np.broadcast_to(figures, rows) for name, figures in found.items()},
        )

    def zeros(self, entries: int) -> "Values":
        """Values of no samples yet, with the other axes of these."""
        mean, noise = (np.zeros((*a.shape[:-1], entries)) for a in (self.mean, self.noise))
        return Values(mean, noise, np.zeros(entries))

    def take(self, kept: np.ndarray) -> "Values":
        """Some of the entries."""
        return Values(
            self.mean[..., kept], self.noise[..., kept], self.mass[kept], self.diagnostics
        )

    def add(self, where: np.ndarray, other: "Values") -> None:
        """Pool further samples of the entries at `where` into these."""
        share = other.mass / (self.mass[where] + other.mass)
        for old, new in ((self.mean, other.mean), (self.noise, other.noise)):
            fresh = (share == 1).all()
            old[..., where] = new if fresh else old[..., where] * (1 - share) + new * share
        self.mass[where] += other.mass
        self.diagnostics = worst([self.diagnostics, other.diagnostics])


class Game(ABC):
    """Evaluates interventions. It knows nothing of players or weights.

    Attributes
    ----------
    reweights
        Whether all entries use the same fixed samples, which a posterior draw only reweights. If
        not, each draw needs samples of its own.
    centred_draws
        Whether the mean of the draws is the exact posterior mean.
    most_samples
        The number of samples beyond which nothing is gained.
    """

    reweights: bool = True
    centred_draws: bool = False
    most_samples: float = np.inf

    @abstractmethod
    def default_samples(self, coalitions: int) -> int:
        """The mean number of samples per coalition, if the user gives none."""

    @abstractmethod
    def schedule(
        self, weights: np.ndarray, absent: np.ndarray, samples: float, earlier: Schedule | None
    ) -> tuple[np.ndarray, Schedule]:
        """Share out samples: a count for each replicate of each entry.

        `weights` is quantities by entries and `absent` each entry's share of absent columns.
        Work done under an `earlier` schedule must stay usable.
        """

    @abstractmethod
    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, runner: Runner
    ) -> Values:
        """The requested values for encoded `rows` (rows, columns), once `changes` are made."""

    def predictions(self, request: Request, predictor: Predictor) -> int:
        """How many predictions one row of a request takes."""
        samples = int((request.stop - request.start).sum())
        return samples * request.schedule.replicates * request.draw_count

    def interactions(self, predictor: Predictor, membership: np.ndarray) -> np.ndarray:
        """A rough measure of how much each player interacts, which guides sampled weights."""
        return np.ones(len(membership))

    def moving(self, membership: np.ndarray) -> np.ndarray:
        """A mask of the players that may move another column, and so have an indirect part."""
        return np.zeros(len(membership), dtype=bool)

    def finish(self, values: Values, counts: np.ndarray) -> Values:
        """Adjust pooled values for the number of samples behind them."""
        return values


def versions(predictor: Predictor, draws: np.ndarray | None) -> np.ndarray:
    """The predictor's own draw for each of ours."""
    if predictor.draws is None or draws is None:
        return np.zeros(1 if draws is None else len(draws), dtype=int)
    return thin(draws, predictor.draws)


def worst(each: Iterable[Diagnostics]) -> Diagnostics:
    """The largest of each figure."""
    found: Diagnostics = {}
    for diagnostics in each:
        found |= {name: np.maximum(a, found.get(name, a)) for name, a in diagnostics.items()}
    return found


def labels(array: np.ndarray) -> np.ndarray:
    """Number the distinct lines of a matrix of bytes or flags, from zero."""
    packed = np.ascontiguousarray(np.packbits(array, axis=1) if array.dtype == bool else array)
    return np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]

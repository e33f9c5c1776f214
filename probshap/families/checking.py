"""Posterior predictive checks of a feature model on held-out rows, one column at a time."""

import warnings
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import ndtri

from probshap.common.checks import ReliabilityWarning, warn_of
from probshap.common.precision import float64
from probshap.common.types import TableLike
from probshap.families.base import FeatureModel, Params, Query, Step, Stream
from probshap.families.fitting import fit_training
from probshap.families.mechanisms import Mechanisms, predictive
from probshap.families.missed_dependence import forest_residuals, missed_share

_DRAWS, _BLOCK, _ROWS_PER_CALL = 16, 8, 32
_MARGIN_SAMPLES = 4000
_FOLDS = 5
# The tolerances for a gap in probability, a missed share of variance, and a negative skill.
_SMALL_GAP, _SMALL_SHARE, _SMALL_LOSS = 0.1, 0.02, 0.05
# The chance of a false alarm for a whole table.
_LEVEL = 0.01
_FEWEST_ROWS = 100
_FIGURES = ["coverage", "miscalibration", "margin_gap", "skill", "missed"]

type Fold = tuple[FeatureModel, np.ndarray]


def check(features: FeatureModel, X: TableLike | None, max_rows: int, seed: int) -> pd.DataFrame:
    """The table that `FeatureModel.check` describes."""
    rng, schema = np.random.default_rng(seed), features.schema
    if X is None:
        folds = list(_cross_validate(features, max_rows, rng))
    else:
        folds = [(features, rng.permutation(schema.read(X).matrix)[:max_rows])]
    matrix = np.vstack([rows for _, rows in folds])
    if len(matrix) < 2:
        raise ValueError("`X` has one row; a check needs many, which the model was not fitted to.")
    if caution := _caution(None if X is None else features, matrix):
        warn_of([caution])
    typical = features.typical_rows(_MARGIN_SAMPLES, seed)
    table = pd.DataFrame(np.nan, range(len(schema)), [*_FIGURES, "skill_error", "missed_z"])
    table["margin_gap"] = list(map(_gap, typical.T, matrix.T))
    varying = [j for j in range(len(schema)) if j not in features.constants]
    if features.conditions and varying:
        predictors = [_predictor(model, rows, rng) for model, rows in folds]
        for j in varying:
            parts, cells = [predict(j) for predict in predictors], matrix[:, j]
            samples = np.vstack([drawn for drawn, _ in parts])
            table.loc[j, ["coverage", "miscalibration"]] = _calibration(samples, cells, rng)
            nominal = schema.columns[j].kind == "categorical"
            table.loc[j, ["skill", "skill_error"]] = _skill(samples, cells, nominal)
            if features.training is not None:
                each = zip(folds, parts, strict=True)
                found = [
                    forest_residuals(features.training, *fold, j, *part, seed)
                    for fold, part in each
                ]
                table.loc[j, ["missed", "missed_z"]] = missed_share(np.concatenate(found, axis=1))
    table = _judge(table, len(matrix), bool(features.convergence.get("converged", True)))
    table = table.iloc[schema.table_order].set_axis(pd.Index(schema.table_names, name="column"))
    table.attrs["convergence"] = dict(features.convergence)
    return table


def _cross_validate(features: FeatureModel, most: int, rng: np.random.Generator) -> Iterator[Fold]:
    """Refits without each fold in turn, until they have held out `most` rows."""
    training = features.training
    if training is None or features.fitted_by is None:
        raise ValueError("This model was not fitted to a table, so `check` needs rows in `X`.")
    fold = rng.permutation(training.units.max() + 1)[training.units] % _FOLDS
    for k in range(_FOLDS):
        if most <= 0:
            return
        with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
            model = fit_training(training.take(np.flatnonzero(fold != k)), *features.fitted_by)
            if isinstance(features, Mechanisms):
                model = model.along([step.without(model.constants) for step in features.steps])
        rows = rng.permutation(training.matrix[fold == k])[:most]
        most -= len(rows)
        yield model, rows


def _predictor(
    features: FeatureModel, matrix: np.ndarray, rng: np.random.Generator
) -> Callable[[int], tuple[np.ndarray, list[int]]]:
    """A function from a column to its samples (rows, samples) and the columns that are given."""
    varying = [j for j in range(matrix.shape[1]) if j not in features.constants]
    if isinstance(features, Mechanisms):
        parameters = features.draws(_DRAWS, int(rng.integers(2**31)))
        # A level that the fit never saw is replaced by that of a random training row.
        stand_ins = features.training.matrix[rng.integers(len(features.training), size=len(matrix))]
        rows = np.where(features.unseen(matrix), stand_ins, matrix)
    elif varying:
        from_others = _family_predictive(features, Step(tuple(varying)), matrix, rng)

    def predict(j: int) -> tuple[np.ndarray, list[int]]:
        if j not in varying:  # It varies in the held-out rows alone.
            return np.full((len(matrix), _DRAWS * _BLOCK), features.constants[j]), []
        if not isinstance(features, Mechanisms):
            return from_others(varying.index(j)), [k for k in varying if k != j]
        u = rng.random((len(features.assembly.owners), _DRAWS, _BLOCK))
        samples = predictive(features, j, rows, parameters, u)
        return samples.reshape(len(matrix), -1), _given_columns(features, j)

    return predict


def _given_columns(features: Mechanisms, j: int) -> list[int]:
    """The columns that the mechanism of column `j` is conditioned on."""
    component, member = features.member(j)
    later = component.step.columns if component.step.interacts else ()
    return sorted({*(each.column for each in member.variants[0].inputs), *later} - {j})


def _caution(features: FeatureModel | None, matrix: np.ndarray) -> str | None:
    """A caution if these rows would let a poor fit pass."""
    if features is not None and features.training is not None:
        fitted, checked = (
            pd.util.hash_pandas_object(pd.DataFrame(rows), index=False)
            for rows in (features.training.matrix, matrix)
        )
        # New rows repeat old ones about as often as the old ones repeat each other.
        if checked.isin(fitted).mean() > fitted.duplicated(keep=False).mean() + 0.5:
            return "`X` holds the rows of the fit, which flatter it. Omit it to cross-validate."
    if len(matrix) < _FEWEST_ROWS:
        return f"On {len(matrix)} rows even a poor fit is `ok`. Check on {_FEWEST_ROWS} or more."
    return None


def _judge(table: pd.DataFrame, rows: int, converged: bool) -> pd.DataFrame:
    """Gaps are allowed the Dvoretzky-Kiefer-Wolfowitz bound, shared among all of them."""
    chance = np.sqrt(np.log(4 * len(table) / _LEVEL) / (2 * rows))
    off = table[["miscalibration", "margin_gap"]].max(axis=1) > _SMALL_GAP + chance
    misleading = table["skill"] + 3 * table.pop("skill_error") < -_SMALL_LOSS
    clear = table.pop("missed_z") > -ndtri(_LEVEL / len(table))
    misleading |= clear & (table["missed"] > _SMALL_SHARE)
    table.insert(0, "rows", rows)
    return table.assign(converged=converged, ok=converged & ~off & ~misleading)


def _family_predictive(
    features: FeatureModel, step: Step, matrix: np.ndarray, rng: np.random.Generator
) -> Callable[[int], np.ndarray]:
    """A function from a member to its samples (rows, samples), given each row's other cells."""
    with float64():
        params = jax.device_put(features.draws(_DRAWS, int(rng.integers(2**31))))
    sampler, cells = _sampler(features, step), matrix[:, step.columns]
    patterns, label = np.unique(
        features.unseen(matrix)[:, step.columns], axis=0, return_inverse=True
    )

    def predict(member: int) -> np.ndarray:
        samples, shape = np.empty((len(cells), _DRAWS * _BLOCK)), (_ROWS_PER_CALL, _DRAWS)
        absent = np.arange(len(step.columns)) == member
        for i, unseen in enumerate(patterns):
            matching, fixed = np.flatnonzero(label == i), ~absent & ~unseen
            for rows in np.split(matching, range(_ROWS_PER_CALL, len(matching), _ROWS_PER_CALL)):
                values = np.where(fixed, cells[np.resize(rows, _ROWS_PER_CALL)], 0)
                u = rng.uniform(1e-12, 1, (*shape, _BLOCK, features.uniforms(step)))
                seeds = rng.integers(2**31, size=shape)
                with float64():
                    drawn = np.asarray(sampler(params, fixed, absent, values, u, seeds))
                samples[rows] = drawn[: len(rows), :, :, member].reshape(len(rows), -1)
        return samples

    return predict


def _sampler(features: FeatureModel, step: Step) -> Callable[..., jax.Array]:
    def one(
        params: Params,
        fixed: jax.Array,
        absent: jax.Array,
        x: jax.Array,
        u: jax.Array,
        seed: jax.Array,
        i: jax.Array,
    ) -> jax.Array:
        query = Query(step, jnp.zeros(0), x, fixed, len(features.schema), absent)
        return features.draw(params, query, Stream(u, jax.random.key(seed), i, _BLOCK))

    mapped: Callable[..., jax.Array] = jax.vmap(
        one, (None, None, None, None, 0, None, 0)
    )  # samples
    mapped = jax.vmap(mapped, (0, None, None, None, 0, 0, None))  # draws
    mapped = jax.vmap(mapped, (None, None, None, 0, 0, 0, None))  # rows
    return jax.jit(lambda *arguments: mapped(*arguments, jnp.arange(_BLOCK)))


def _missing_last(cells: np.ndarray) -> np.ndarray:
    """Missing cells as one value that sorts after all others."""
    return np.nan_to_num(cells, nan=np.inf)


def _gap(first: np.ndarray, second: np.ndarray) -> float:
    """The greatest distance between two samples' distribution functions."""
    both = [np.sort(_missing_last(first)), np.sort(_missing_last(second))]
    below = [
        np.searchsorted(values, np.concatenate(both), "right") / len(values) for values in both
    ]
    return float(np.abs(below[0] - below[1]).max())


def _calibration(
    samples: np.ndarray, cells: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """With ties broken at random, a cell's rank among its samples is uniform if they are right."""
    samples, cells = _missing_last(samples), _missing_last(cells)[:, None]
    below, tied = (samples < cells).sum(axis=1), (samples == cells).sum(axis=1)
    ranks = (below + (tied + 1) * rng.random(len(cells))) / (samples.shape[1] + 1)
    return float(np.mean(np.abs(ranks - 0.5) < 0.45)), _gap(ranks, np.linspace(0, 1, 2001))


def _skill(samples: np.ndarray, cells: np.ndarray, nominal: bool) -> tuple[float, float]:
    """The skill and its standard error, by the energy score E d(X, y) - E d(X, X') / 2.

    Categories are at distance 1. A missing cell is one standard deviation from every number.
    """
    filled = cells[~np.isnan(cells)]
    missing_distance = 1.0 if nominal or not len(filled) else filled.std() or 1.0

    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        gap = np.abs(first - second)
        apart = np.isnan(first) != np.isnan(second)
        return np.where(
            np.isnan(gap), missing_distance * apart, np.minimum(gap, 1) if nominal else gap
        )

    def spread(values: np.ndarray) -> np.ndarray:
        shifts = range(1, min(values.shape[-1], 33))
        return np.mean([distance(values, np.roll(values, s, -1)).mean(-1) for s in shifts], 0) / 2

    # Neighbouring samples then come from different posterior draws.
    samples = samples.reshape(-1, _DRAWS, _BLOCK).mT.reshape(samples.shape)
    scores = distance(samples, cells[:, None]).mean(axis=1) - spread(samples)
    alone = float(spread(cells))
    if not alone:
        return np.nan, np.nan
    return 1 - scores.mean() / alone, scores.std() / alone / np.sqrt(len(cells))

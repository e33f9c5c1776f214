"""Discrete outcomes as a sequence of choices, each made by an ordinal or logistic regression.

A column's classes (its levels, point masses or missing cells) are split again and again. All the
splits at one depth are one regression, in which the earlier choices are a further input.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from probshap.families.mechanisms.inputs import Input
from probshap.families.mechanisms.likelihoods import Binary, Ordinal
from probshap.families.mechanisms.posterior import Posterior, Sample
from probshap.families.mechanisms.regression import Regression, Start

type Split = Callable[[np.ndarray], list[np.ndarray]]
"""Divides some classes into ordered parts, or returns them whole."""

type Rules = dict[tuple[Input, Input], np.ndarray]
"""Structural zeros: for the earlier choices and one input, a table of fixed, extreme log-odds."""

CHOICES = 0
"""The register that holds the choices so far."""

# Log-odds at which an outcome is certain.
_CERTAIN = 40.0
# A logistic regression's coefficients are about this many times a probit regression's.
_LOGIT_RATIO = 1.7
# An outcome is ruled out where its absence by chance has a log probability below this.
_IMPLAUSIBLE = -10.0
# That also takes this many rows, unless the input is missing or determines nearly every row.
_MANY_ROWS = 150
_MOST_RULES = 4
_MOST_CELLS = 20_000


@dataclass(frozen=True, eq=False)
class ChoiceStage:
    """The splits at one depth.

    Attributes
    ----------
    earlier
        The state that the earlier choices left each training row in.
    following
        States by outcomes: the next state.
    outcome
        Each training row's outcome, or -1 if its state is not split.
    """

    earlier: Input
    following: np.ndarray
    outcome: np.ndarray


@dataclass(frozen=True, eq=False)
class Choice:
    """A fitted stage. `score` estimates its log score on held-out rows."""

    stage: ChoiceStage
    posterior: Posterior
    logistic: bool
    rules: Rules
    score: float


def grow(
    classes: np.ndarray, states: list[np.ndarray], split: Split
) -> tuple[list[ChoiceStage], list[np.ndarray]]:
    """Split sets of classes repeatedly, and return the stages and the final sets."""
    stages: list[ChoiceStage] = []
    while True:
        divided = list(map(split, states))
        counts = np.array(list(map(len, divided)))
        if counts.max() == 1:
            return stages, states
        after = [part for parts in divided for part in parts]
        first = np.cumsum(counts) - counts
        following = first[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        now, later = state_of(classes, states), state_of(classes, after)
        outcome = np.where(counts[now] > 1, later - first[now], -1)
        stages.append(
            ChoiceStage(choices_input(now, outcome >= 0, len(states)), following, outcome)
        )
        states = after


def state_of(classes: np.ndarray, states: Sequence[np.ndarray]) -> np.ndarray:
    lookup = np.zeros(classes.max() + 1, dtype=int)
    for number, members in enumerate(states):
        lookup[members] = number
    return lookup[classes]


def choices_input(state: np.ndarray, used: np.ndarray, states: int) -> Input:
    """The earlier choices as a categorical input, whose levels are those of the `used` rows."""
    return Input(CHOICES, -1, np.where(used, state, state[used][0]).astype(float), states)


def halves(members: np.ndarray) -> list[np.ndarray]:
    return np.array_split(members, min(len(members), 2))


def singletons(members: np.ndarray) -> list[np.ndarray]:
    return list(members[:, None])


def by_similarity(classes: np.ndarray, inputs: Sequence[Input]) -> Split:
    """Split classes where their inputs' means differ most, with a quarter or more on each side."""
    counts = np.bincount(classes)
    bases = (i.bases[name] for i in inputs for name in ("linear", "levels") if name in i.bases)
    functions = [row for basis in bases for row in basis.at(slice(None))[:64]]
    sums = [np.bincount(classes, row / (row.std() or 1)) for row in functions]
    means = np.array([np.zeros(len(counts)), *sums]).T / (counts[:, None] + 2)

    def split(members: np.ndarray) -> list[np.ndarray]:
        if len(members) <= 2:
            return halves(members)
        weight = counts[members]
        centred = means[members] - np.average(means[members], axis=0, weights=weight)
        axis = np.linalg.svd(centred * np.sqrt(weight)[:, None], full_matrices=False)[2][0]
        place = centred @ axis * np.copysign(1, axis @ np.sqrt(np.arange(len(axis)) + 2))
        order = np.argsort(place.round(9), kind="stable")
        below = np.cumsum(weight[order])[:-1]
        between = np.cumsum((place * weight)[order])[:-1] ** 2 / (below * (weight.sum() - below))
        least = len(members) // 4
        cut = least + int(np.argmax(between[least : len(between) - least].round(9))) + 1
        return np.split(members[order], [cut])

    return split


def fit_choice(
    stage: ChoiceStage, inputs: Sequence[Input], sample: Sample, start: Start | None
) -> tuple[Choice, Regression | None]:
    """The fitted stage, and its regression unless rules determine every row."""
    used = stage.outcome >= 0
    rules: Rules = {}
    binary = stage.following.shape[1] == 2
    if binary:
        used, rules = _find_rules(stage, inputs, used)
    outcome, sample = stage.outcome[used], sample.where(used)
    if len(np.unique(outcome)) < 2:
        cutpoint = _CERTAIN / 2 * (1 - 2 * outcome[0]) if len(outcome) else 0.0
        return Choice(stage, Posterior.known(cutpoint, sample.groups), True, rules, 0.0), None
    inputs = [*inputs, stage.earlier] if stage.earlier.bases else inputs
    logistic = binary if start is None or start.logistic is None else start.logistic
    likelihood = partial(Binary if binary else Ordinal, outcome, sample.weights)
    fit = Regression(likelihood(logistic), inputs, sample, start=start).fit()
    if start is None and fit.active():
        other = fit.with_link(
            likelihood(not logistic), 1 / _LOGIT_RATIO if logistic else _LOGIT_RATIO
        )
        if other.held_out_score() > fit.held_out_score() + 1:
            fit, logistic = other, not logistic
    return Choice(stage, fit.posterior(), logistic, rules, fit.held_out_score()), fit


def _find_rules(
    stage: ChoiceStage, inputs: Sequence[Input], used: np.ndarray
) -> tuple[np.ndarray, Rules]:
    """Values of an input at which one outcome never occurs, and the rows left to the regression."""
    rules: Rules = {}
    candidates = [regressor for regressor in inputs if len(regressor.mass_entries)]
    candidates = [
        regressor for regressor in candidates if regressor.size * stage.earlier.size <= _MOST_CELLS
    ]
    while candidates and used.any() and len(rules) < _MOST_RULES:
        found = [(*_rule(stage, regressor, used), regressor) for regressor in candidates]
        evidence, table, regressor = max(found, key=lambda each: each[0])
        if not evidence:
            break
        # The rule with more evidence prevails where two conflict.
        rules[stage.earlier, regressor] = table.ravel() * 2 ** (_MOST_RULES - len(rules))
        used = used & (table[stage.earlier.entry, regressor.entry] == 0)
        candidates.remove(regressor)
    return used, rules


def _rule(stage: ChoiceStage, regressor: Input, used: np.ndarray) -> tuple[float, np.ndarray]:
    """The evidence for structural zeros in one input, and their table of log-odds."""
    shape = (stage.earlier.size, regressor.size, 2)
    cell = np.ravel_multi_index(
        (stage.earlier.entry[used], regressor.entry[used], stage.outcome[used]), shape
    )
    counts = np.bincount(cell, minlength=np.prod(shape)).reshape(shape)
    rows, by_state = counts.sum(axis=2), counts.sum(axis=1, keepdims=True)
    rate = np.maximum(by_state, 0.5) / np.maximum(by_state.sum(axis=2, keepdims=True), 1)
    pure = (
        (counts.min(axis=2) == 0)
        & (rows > 0)
        & np.isin(np.arange(regressor.size), regressor.mass_entries)
    )
    chance = np.where(pure, (counts * np.log(rate)).sum(axis=2), 0)
    repeated = rows >= 3
    if rows[pure & repeated].sum() >= 0.9 * rows.sum() and (pure | (rows == 0)).all():
        ruled = pure & (chance.sum() < 3 * _IMPLAUSIBLE)
    else:
        missing = np.arange(regressor.size) == regressor.missing_entry
        ruled = (chance < _IMPLAUSIBLE) & (missing | (rows >= _MANY_ROWS))
    return -float(chance[ruled].sum()), ruled * _CERTAIN * np.sign(counts[..., 1] - counts[..., 0])

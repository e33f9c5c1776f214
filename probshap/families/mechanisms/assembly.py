"""Lay out fitted components for the sampler, and turn posterior draws into its tables."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from probshap.common.threads import one_blas_thread
from probshap.families.mechanisms import layout as ly
from probshap.families.mechanisms.choices import Choice, Rules
from probshap.families.mechanisms.column import Mechanism
from probshap.families.mechanisms.correction import ScoreCovariances
from probshap.families.mechanisms.fitting import MOST_WATCHED, FittedComponent, Fitter, Member
from probshap.families.mechanisms.inputs import MOST_KNOTS, Input
from probshap.families.mechanisms.posterior import Posterior, Randomness
from probshap.families.mechanisms.residuals import NORMAL_GRID
from probshap.families.mechanisms.terms import Term, width

type Writer = Callable[[np.ndarray, Randomness], None]

_LOGISTIC = special.logit(special.ndtr(NORMAL_GRID))


class Assembly:
    """The layout of some components, which are drawn in this order.

    Attributes
    ----------
    size
        The length of one draw's parameters.
    spans
        Each component's members in `layout.members`.
    owners
        The column that each uniform number belongs to.
    """

    def __init__(self, fitter: Fitter, components: Sequence[FittedComponent]) -> None:
        self.fitter, self.width = fitter, len(fitter.training.schema)
        members = [member for component in components for member in component.members]
        mechanisms = [mechanism for member in members for mechanism in member.variants]
        # The parameters start with zeros, which empty terms read for any state of the choices.
        self.size = max([self.width, *(len(m.form.values) for m in mechanisms)]) + 2
        self._writers: list[Writer] = []
        self.noise_offsets = [self._constant(table) for table in (NORMAL_GRID, _LOGISTIC)]
        self._terms = [_term_row(0, [0])]
        self._predictors = [ly.PredictorRow(0, *[[0] * len(ly.KINDS)] * 2)]
        self._choices = [ly.ChoiceRow(0, 0, 0, 0, 0)]
        self._following, self._values = list(range(self.size)), [np.nan]
        self._mechanisms: list[ly.MechanismRow] = []
        self._members: list[ly.MemberRow] = []
        self._variants: list[int] = []
        self._updates: list[int] = []
        self._formulas: list[tuple[Any, frozenset[int]]] = []
        self._corrections: list[ly.Correction] = []
        self.owners: list[int] = []
        self.spans: list[range] = []
        self._read = {r for m in mechanisms for r in m.registers}
        covariances = [ScoreCovariances.of(fitter, component) for component in components]
        scored = (j for scores in covariances if scores is not None for j in scores.columns)
        self._read.update(fitter.inputs[j][0].register for j in scored)
        for component, scores in zip(components, covariances, strict=True):
            self._add_component(component, scores)
        self.abilities = ly.Abilities(any(m.watched for m in members), tuple(self._formulas))
        self.layout = self._finish()
        self.size = _padded(self.size, 1024 * self.width)

    def parameters(self, count: int, seed: int) -> np.ndarray:
        """The posterior mode and then `count` draws: (count + 1, size)."""
        tables = np.zeros((count + 1, self.size), np.float32)
        randomness = Randomness(self.fitter.sample.groups, count, seed)
        with one_blas_thread():
            for write in self._writers:
                write(tables, randomness)
        return tables

    def _reserve(self, length: int) -> int:
        self.size += length
        return self.size - length

    def _table(self, length: int, make: Callable[[Randomness], np.ndarray]) -> int:
        def write(tables: np.ndarray, randomness: Randomness) -> None:
            tables[:, offset : offset + length] = make(randomness)

        offset = self._reserve(length)
        self._writers.append(write)
        return offset

    def _constant(self, table: np.ndarray) -> int:
        return self._table(len(table), lambda _: table)

    def _add_component(
        self, component: FittedComponent, covariances: ScoreCovariances | None
    ) -> None:
        step, start = component.step, len(self._members)
        for member in component.members:
            if not step.confounded:
                done: Sequence[int] = [member.column]
            else:  # The later members read the natural values of the earlier ones.
                done = step.columns if member is component.members[-1] else []
            natural = frozenset(step.columns if step.confounded else ())
            self._add_member(member, done, natural, covariances)
        self.spans.append(range(start, len(self._members)))
        if covariances is not None:
            self._corrections.append(covariances.correction(self.spans[-1], self.width))

    def _add_member(
        self,
        member: Member,
        done: Sequence[int],
        natural: frozenset[int],
        covariances: ScoreCovariances | None,
    ) -> None:
        places = {}
        for mechanism in dict.fromkeys(member.variants):
            places[mechanism], offset = len(self._mechanisms), 0
            if covariances is not None and covariances.applies_to(member, mechanism):
                draws = partial(covariances.draws, member, mechanism)
                offset = self._table(len(covariances.columns) - covariances.parents, draws)
            self._mechanisms.append(self._mechanism(mechanism, offset))
        formula = formula_offset = 0
        if (declared := member.declared) is not None:
            self._formulas.append((declared.formula, natural & set(declared.reads)))
            formula = len(self._formulas)
            formula_offset = self._table(declared.formula.size, lambda r: declared.draws(r.count))
        depth = max(len(mechanism.choices) for mechanism in places)
        numerics = [mechanism.numeric for mechanism in places if mechanism.numeric]
        row = ly.MemberRow(
            column=member.column,
            uniform=len(self.owners),
            depth=depth,
            first_variant=len(self._variants),
            watched=member.watched + [self.width] * (MOST_WATCHED - len(member.watched)),
            formula=formula,
            formula_offset=formula_offset,
            encoded=self._update([member.column]),
            overwritten=self._update(done),
        )
        self._members.append(row)
        self._variants += [places[mechanism] for mechanism in member.variants]
        self.owners += [member.column] * (depth + bool(numerics or formula))

    def _update(self, columns: Sequence[int]) -> list[int]:
        start, inputs = len(self._updates), self.fitter.inputs_of(list(columns))
        self._updates += [item.register for item in inputs if item.register in self._read]
        return [start, len(self._updates)]

    def _mechanism(self, mechanism: Mechanism, covariance_offset: int) -> ly.MechanismRow:
        first, values, j = len(self._choices), len(self._values), mechanism.column
        self._choices += [
            self._choice(c, (j, f"choice {i + 1}")) for i, c in enumerate(mechanism.choices)
        ]
        self._values += mechanism.form.values.tolist()
        numbers: tuple[Any, ...] = (0, 0, 0, covariance_offset, 0, [0.0] * 4, [0.0] * 4, [0.0] * 4)
        if (numeric := mechanism.numeric) is not None:
            link, *transform = astuple(numeric.transform)
            numbers = (
                self._predictor(numeric.mean, (j, "mean"))[0],
                self._predictor(numeric.log_scale, (j, "spread"))[0],
                self._table(len(NORMAL_GRID), numeric.shape.draws),
                covariance_offset,
                link,
                transform,
                [float(x) for x in astuple(numeric.support)],
                [*numeric.log_scale_range, *numeric.transformed_range],
            )
        return ly.MechanismRow(first, len(mechanism.choices), values, bool(numeric), *numbers)

    def _choice(self, choice: Choice, name: object) -> ly.ChoiceRow:
        predictor, offset = self._predictor(choice.posterior, name, choice.rules)
        following = len(self._following)
        self._following += choice.stage.following.ravel().tolist()
        noise = self.noise_offsets[choice.logistic]
        return ly.ChoiceRow(predictor, offset, choice.posterior.intercepts, noise, following)

    def _predictor(
        self, posterior: Posterior, name: object, rules: Rules | None = None
    ) -> tuple[int, int]:
        """Its row, and the offset of its intercepts. With `rules`, those are cutpoints."""
        intercepts, terms = self._reserve(posterior.intercepts), posterior.priors
        tabled = {t[0].input for t in terms if len(t) == 1 and t[0] is not t[0].input.line}
        kinds = {term: _kind(term, tabled) for term in terms}
        rows: list[list[ly.TermRow]] = [[] for _ in ly.KINDS]
        places: dict[Term, int] = {}
        shared: dict[Any, int] = {}
        for term, kind in kinds.items():
            # The tables of terms on the same inputs are added up.
            key = term if kind in ("lines", "product") else (kind, *(b.input for b in _axes(term)))
            if key not in shared:
                shared[key] = self._place(term, kind, rows[ly.KINDS.index(kind)])
            places[term] = shared[key]
        rows[-1] += [_cell_row(self._constant(table), t) for t, table in (rules or {}).items()]

        def write(tables: np.ndarray, randomness: Randomness) -> None:
            offsets, by_term = posterior.split(posterior.draws(randomness, name))
            tables[:, intercepts : intercepts + posterior.intercepts] = np.sort(offsets)
            for term, coefficients in by_term.items():
                table = _tabulate(term, kinds[term], coefficients)
                tables[:, places[term] : places[term] + table.shape[1]] += table

        self._writers.append(write)
        starts = (len(self._terms) + np.cumsum([0, *map(len, rows[:-1])])).tolist()
        self._terms += [row for of_kind in rows for row in of_kind]
        offset = intercepts if rules is None else 0
        self._predictors.append(ly.PredictorRow(offset, starts, list(map(len, rows))))
        return len(self._predictors) - 1, intercepts

    def _place(self, term: Term, kind: str, rows: list[ly.TermRow]) -> int:
        """Reserve a term's tables, add the rows that read them, and return their offset."""
        axes, offset = _axes(term), self.size
        registers, length = [basis.input.register for basis in axes], len(axes[-1].table)
        self._reserve(_tabulate(term, kind, np.zeros((1, width(term)))).size)
        if kind == "cells":
            rows.append(_cell_row(offset, [basis.input for basis in axes]))
        elif kind == "product":
            for i, function in enumerate(axes[0].table.T):
                second = self._constant(function)
                rows.append(_term_row(offset + i * length, registers[::-1], second))
        else:
            rows.append(_term_row(offset, registers[::-1], 0, [length]))
        return offset

    def _finish(self) -> ly.Layout:
        inputs = [item for each in self.fitter.inputs.values() for item in each]
        registers = [_register_row(item) for item in (inputs[0], *inputs)]
        room = 16 * self.width

        def flat(items: Sequence[Any], least: int | None) -> np.ndarray:
            array = np.array(items or [0])
            array = array.astype(np.int32) if array.dtype.kind == "i" else array
            missing = 0 if least is None else _padded(len(array), least) - len(array)
            return np.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1))

        def stacked(rows: Sequence[Any], least: int | None) -> Any:
            return type(rows[0])(*(flat(field, least) for field in zip(*rows, strict=True)))

        return ly.Layout(
            stacked(self._terms, 16 * room),
            stacked(self._predictors, 4 * room),
            stacked(self._choices, 4 * room),
            stacked(self._mechanisms, room),
            stacked(self._members, self.width),
            stacked(registers, None),
            flat(self._following, 64 * room),
            flat(self._values, 16 * room),
            flat(self._variants, 8 * room),
            flat(self._updates, room),
            tuple(self._corrections),
        )


def _padded(length: int, least: int) -> int:
    """Lengths come in few sizes, so that a refit seldom needs a new compilation."""
    while least < length:
        least *= 2
    return least


def _kind(term: Term, tabled: set[Input]) -> str:
    """How the sampler reads a term. A line joins its input's table, if that has one anyway."""
    if len(term) == 1:
        return "table" if term[0].input in tabled else "lines"
    if all(basis is basis.input.line for basis in term):
        return "lines"
    if all(basis.name in ("cells", "levels") for basis in term):
        return "cells"
    return "tables by level" if any(basis.name == "levels" for basis in term) else "product"


def _axes(term: Term) -> Term:
    """A term's bases in the order of its table's axes: levels, and else the narrower, first."""
    if len(term) != 2 or all(basis.name in ("cells", "levels") for basis in term):
        return term
    return tuple(sorted(term, key=lambda basis: (basis.name != "levels", basis.width)))


def _tabulate(term: Term, kind: str, coefficients: np.ndarray) -> np.ndarray:
    """A term's tables for the sampler, from coefficients (draws, width)."""
    if kind == "lines":
        return coefficients
    axes, table = _axes(term), coefficients.reshape(-1, *(basis.width for basis in term))
    table = table if axes == term else table.mT
    for basis in axes:
        if kind == "product" and basis is axes[0]:
            functions = np.eye(basis.width)
        else:
            interpolated = kind != "cells" and basis is axes[-1]
            functions = basis.table if interpolated else basis.table[: basis.input.size]
        table = np.tensordot(table, functions, (1, 1))
    return table.reshape(len(table), -1)


def _term_row(
    offset: int, registers: list[int], second: int = 0, strides: Sequence[int] = ()
) -> ly.TermRow:
    both = ([*items, *[0] * (ly.CELL_INPUTS - len(items))] for items in (registers, strides))
    return ly.TermRow(offset, second, *both)


def _cell_row(offset: int, inputs: Sequence[Input]) -> ly.TermRow:
    sizes = [item.size for item in inputs]
    strides = [int(np.prod(sizes[i + 1 :])) for i in range(len(sizes))]
    return _term_row(offset, [item.register for item in inputs], 0, strides)


def _register_row(described: Input) -> ly.RegisterRow:
    knots = (
        np.arange(2.0) if described.knots is None else described.knots - described.centre
    ) / described.spread

    def padded(array: np.ndarray, value: float) -> np.ndarray:
        array = array[:MOST_KNOTS]
        return np.pad(array, (0, MOST_KNOTS - len(array)), constant_values=value).astype(np.float32)

    return ly.RegisterRow(
        described.column,
        described.period,
        described.centre,
        1 / described.spread,
        described.knots is None,
        described.missing_entry,
        padded(knots[:-1], np.inf),
        padded(knots, 0),
        padded(1 / np.diff(knots), 0),
        padded(described.line.table[:, 0] if described.line else np.zeros(1), 0),
        padded(described.score.table[:, 0], 0),
    )

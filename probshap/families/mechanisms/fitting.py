"""Fit the mechanisms of one component of a chain graph.

Members are drawn one by one, each given the parents and the earlier members. Where members
interact, an absent one is also conditioned on the later members that are set. It has a mechanism,
called a variant, for each subset of the most informative of them. A linear correction conditions
on the others.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import networkx as nx

from probshap.families.base import Step
from probshap.families.mechanisms import ordering
from probshap.families.mechanisms.aliasing import Aliases
from probshap.families.mechanisms.column import ColumnModel, Mechanism
from probshap.families.mechanisms.declared import Declaration, Declared
from probshap.families.mechanisms.inputs import Input, calendar_periods
from probshap.families.mechanisms.posterior import Sample
from probshap.tables import Training

MOST_WATCHED = 7
_MOST_LEVELS = 10_000
# The variants that one interacting component may have, in a table of up to 3,000 rows.
_MOST_VARIANTS = 256


@dataclass(eq=False)
class Member:
    """How one column is drawn.

    Attributes
    ----------
    watched
        The most informative later members. Their mask, as a binary number, indexes `variants`.
    informants
        All the later members that depend on this one, given the earlier ones.
    """

    column: int
    variants: list[Mechanism]
    declared: Declared | None = None
    watched: list[int] = field(default_factory=list)
    informants: list[int] = field(default_factory=list)

    @property
    def reads(self) -> set[int]:
        """The columns that any of its terms, or the user's formula, read."""
        inputs = (i for v in self.variants for i in v.inputs if i.register in v.registers)
        stated = self.declared.reads if self.declared else ()
        return {*(i.column for i in inputs), *stated, *self.watched}


@dataclass(eq=False)
class FittedComponent:
    step: Step
    members: list[Member]


class Fitter:
    """Fits components to one training table, and caches them for every graph that has them."""

    def __init__(self, training: Training, declarations: Mapping[int, Declaration]) -> None:
        self.training, self.declarations = training, declarations
        self.sample = Sample.of(training)
        self.inputs: dict[int, list[Input]] = {}
        self.registers = 1
        for j, column in enumerate(training.schema.columns):
            cells = training.matrix[:, j]
            levels = len(column.levels) if column.kind == "categorical" else 0
            if levels > _MOST_LEVELS:
                raise ValueError(
                    f"Column {column.name!r} has {levels:,} levels, past the limit of "
                    f"{_MOST_LEVELS:,}. Merge its rare levels, or drop it if it is an identifier."
                )
            periods = calendar_periods(cells) if column.kind == "date" else []
            self.inputs[j] = [
                Input(self.registers + i, j, cells, levels, period)
                for i, period in enumerate([0.0, *periods])
            ]
            self.registers += len(self.inputs[j])
        self._components: dict[Step, FittedComponent] = {}
        self._models: dict[tuple[Step, int], ColumnModel] = {}

    def inputs_of(self, columns: Sequence[int]) -> list[Input]:
        return [regressor for j in columns for regressor in self.inputs[j]]

    def component(self, step: Step, report: Callable[[int], object]) -> FittedComponent:
        """Fit a component, and call `report(1)` after each of its mechanisms."""
        alone = len(step.columns) == 1
        step = Step(
            tuple(sorted(step.columns)), tuple(sorted(step.parents)), step.confounded or alone
        )
        if step not in self._components:
            fit = self._confounded if step.confounded else self._interacting
            self._components[step] = FittedComponent(step, fit(step, report))
        return self._components[step]

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.inputs_of(list(self.inputs)))

    def _model(self, step: Step, j: int) -> ColumnModel:
        key = Step(step.columns, step.parents), j
        if key not in self._models:
            related = self.inputs_of([k for k in (*step.parents, *step.columns) if k != j])
            parents = self.inputs_of(step.parents)
            aliases = self._aliases.among(parents) if len(step.parents) > 1 else {}
            sample = replace(self.sample, aliases=aliases)
            column, cells = self.training.schema.columns[j], self.training.matrix[:, j]
            self._models[key] = ColumnModel(j, column, cells, sample, related)
        return self._models[key]

    def _confounded(self, step: Step, report: Callable[[int], object]) -> list[Member]:
        declared = {
            j: self.declarations[j].along(step) for j in step.columns if j in self.declarations
        }
        free = [self.inputs[j][0] for j in step.columns if j not in declared]
        order = ordering.member_order(free, self.inputs_of(step.parents)) if free else []
        members: list[Member] = []
        for j in [*order, *self._declared_order(declared)]:
            inputs = self.inputs_of([*step.parents, *(member.column for member in members)])
            model = self._model(step, j)
            mechanism = model.fit_missingness(inputs) if j in declared else model.fit(inputs)
            members.append(Member(j, [mechanism], declared.get(j)))
            report(1)
        return members

    def _declared_order(self, declared: Mapping[int, Declared]) -> list[int]:
        reads = nx.DiGraph(
            (k, j) for j, stated in declared.items() for k in stated.reads if k in declared
        )
        reads.add_nodes_from(declared)
        if not nx.is_directed_acyclic_graph(reads):
            names = [self.training.schema.names[j] for j, _ in nx.find_cycle(reads)]
            raise ValueError(f"`mechanisms` defines {names} in terms of each other; drop one.")
        return list(nx.lexicographical_topological_sort(reads))

    def _interacting(self, step: Step, report: Callable[[int], object]) -> list[Member]:
        plain = self.component(Step(step.columns, step.parents, True), report).members
        rows, order = self.sample.size, [member.column for member in plain]
        strengths = {member.column: dict(member.variants[0].strengths) for member in plain}
        for member in plain:
            if member.declared is not None:
                strengths[member.column] |= dict.fromkeys(member.declared.reads, 10 * rows)
                self._require_last(member, plain)
        graph = ordering.dependence_graph(strengths, rows)
        later = {j: order[i + 1 :] for i, j in enumerate(order)}
        informants = {j: ordering.informants(graph, j, later[j], rows) for j in order}
        informants |= {member.column: [] for member in plain if member.declared}

        def subsets(j: int, most: int) -> list[tuple[int, ...]]:
            watched = informants[j][:most]
            each = (
                [k for bit, k in enumerate(watched) if number >> bit & 1]
                for number in range(2 ** len(watched))
            )
            return [ordering.unblocked(graph, j, later[j], given) for given in each]

        budget, most = _MOST_VARIANTS * min(3000 / len(self.sample), 1) ** 0.5, 1
        needed = {j: subsets(j, most) for j in order}
        while most < min(MOST_WATCHED, max(map(len, informants.values()))):
            more = {j: subsets(j, most + 1) for j in order}
            if sum(len(set(sets)) - 1 for sets in more.values()) > budget:
                break
            needed, most = more, most + 1
        return [
            Member(
                m.column,
                self._variants(step, m.variants[0], needed[m.column], report),
                m.declared,
                informants[m.column][:most],
                informants[m.column],
            )
            for m in plain
        ]

    def _variants(
        self,
        step: Step,
        plain: Mechanism,
        subsets: list[tuple[int, ...]],
        report: Callable[[int], object],
    ) -> list[Mechanism]:
        fitted: dict[tuple[int, ...], Mechanism] = {(): plain}
        for given in sorted(set(subsets) - {()}, key=lambda given: (len(given), given)):
            smaller = (s for size in range(len(given)) for s in combinations(given, size))
            nearest = max((fitted[s] for s in smaller if s in fitted), key=lambda m: m.score)
            inputs = [*plain.inputs, *self.inputs_of(given)]
            fitted[given] = self._model(step, plain.column).fit(inputs, nearest)
            report(1)
        return [fitted[given] for given in subsets]

    def _require_last(self, member: Member, members: list[Member]) -> None:
        assert member.declared is not None
        readers = [m for m in members if m.declared and member.column in m.declared.reads]
        if readers and member.declared.is_random:
            first, second = (self.training.schema.names[m.column] for m in (member, readers[0]))
            raise ValueError(
                f"`mechanisms` gives {first!r} a distribution and makes {second!r} depend on it, "
                "so the two cannot be drawn given each other. Put them in different components of "
                "a graph, or leave one of them to be fitted."
            )

"""Choose the structural equations behind a counterfactual, and refuse where there are none."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from probshap.common.checks import listing
from probshap.families import FeatureModel, Step
from probshap.families.gaussian import Normal
from probshap.graphs import ChainGraph, Players
from probshap.programs import Intervention, Program, steps_of
from probshap.programs.structural import StructuralEquations
from probshap.programs.structural.normal import NormalEquations
from probshap.programs.structural.program import ProgramEquations


def make_equations(
    features: FeatureModel,
    kind: str,
    graphs: Sequence[ChainGraph | None],
    players: Players,
    changed: tuple[int, ...] | None = None,
) -> list[StructuralEquations]:
    """The equations under each definite graph. All graphs are checked before any is fitted.

    `changed` lists the columns that `Explainer.counterfactual` sets. Without it, the equations
    serve a reference, for which any players may be set.
    """
    # These load the default family, which marginal values do not need.
    from probshap.families.mechanisms import Mechanisms
    from probshap.programs.structural.mechanisms import MechanismEquations

    asked = "`reference`" if changed is None else "`counterfactual`"
    if kind not in ("causal", "do"):
        table = ", or kind='marginal' to use it as a background table" if changed is None else ""
        raise ValueError(
            f"{asked} needs to know what causes what, and kind={kind!r} does not say. Use "
            f"kind='causal' with a graph, or kind='do' with a `Program`{table}."
        )
    if not isinstance(features, Mechanisms | Normal | Program):
        raise ValueError(
            f"{asked} infers each row's noise, and the {features.name!r} family has no structural "
            "equations to infer it from. Use the default family, family='gaussian' or a `Program`."
        )
    if kind == "do":
        assert isinstance(features, Program)
        _require_separate_elements(features, players, changed, asked)
        return [ProgramEquations(features, changed)]
    each = [_structural_steps(features, graph, players, changed, asked) for graph in graphs]
    if isinstance(features, Program):
        for steps in each:
            _require_matching_graph(features, steps, asked)
        return [ProgramEquations(features, changed)] * len(graphs)
    if isinstance(features, Mechanisms):
        return [MechanismEquations(features, steps, changed) for steps in each]
    return [NormalEquations(features, steps, changed) for steps in each]


def _structural_steps(
    features: FeatureModel,
    graph: ChainGraph | None,
    players: Players,
    changed: tuple[int, ...] | None,
    asked: str,
) -> list[Step]:
    """The graph's steps, once it is known that each has equations for these changes.

    An interacting component that a counterfactual sets whole, or not at all, has the distribution
    of a confounded one. It is taken as that, which needs fewer mechanisms.
    """
    assert graph is not None
    set_together = players.columns if changed is None else [changed]
    steps = []
    for whole, flag in zip(steps_of("causal", graph, players), graph.confounding, strict=True):
        step = whole.without(features.constants)
        members = set(step.columns)
        is_divided = any(set() < members & set(columns) < members for columns in set_together)
        if step.interacts:
            names = listing(features.schema.names[j] for j in step.columns)
            if is_divided and flag is None:
                raise ValueError(
                    f"Changing some of {names} needs `confounding` for them: True if a hidden "
                    "cause links them, False if they interact."
                )
            if is_divided and isinstance(features, Program):
                raise ValueError(
                    f"{asked} follows the program's own sites, and the graph says that {names} "
                    "interact. Put them in the program's order, mark them as confounded, or use "
                    "kind='do'."
                )
            if not is_divided and changed is not None and not isinstance(features, Normal):
                step = replace(step, confounded=True)
        steps.append(step)
    return steps


def _require_separate_elements(
    program: Program, players: Players, changed: tuple[int, ...] | None, asked: str
) -> None:
    """Refuse to set part of a vector site whose other elements would respond."""
    set_together: Sequence[Sequence[int]] = players.columns
    if changed is not None:
        set_together = [changed, [j for j in range(len(program.schema)) if j not in changed]]
    if interacting := Intervention(program, set_together).interacting:
        names = listing(sorted(interacting))
        raise ValueError(
            f"{asked} needs structural equations, and the elements of {names} have none, since "
            "they interact. Give each a site of its own, or pass "
            "`confounding=True` to `Program` if a hidden cause links them."
        )


def _require_matching_graph(program: Program, steps: Sequence[Step], asked: str) -> None:
    """Refuse a graph on which Heskes' formula is not the program's own intervention.

    The two agree if every site reads only its component's parents, and no site or hidden cause
    belongs to two components.
    """
    sites, place = list(program.model.sites.values()), program.site_index
    reads, is_hidden = program.reads, program.is_hidden
    is_random = np.array([site.form != "deterministic" for site in sites])
    has_joint_noise = np.array([site.form in ("normal", "joint") for site in sites])
    taken = np.zeros(len(sites), bool)
    for step in steps:
        members = np.isin(np.arange(len(sites)), place[list(step.columns)])
        inputs = members @ reads
        unlisted = np.setdiff1d(np.flatnonzero(inputs[place]), step.parents)
        noise = inputs & is_hidden & is_random | members & has_joint_noise
        names = listing(program.schema.names[j] for j in step.columns)
        if len(unlisted):
            causes = listing(program.schema.names[j] for j in unlisted)
            reason = f"{causes} causes {names} in the program, and is no parent in the graph"
        elif (noise & taken).any():
            shared = listing(compress(program.model.sites, noise & taken))
            reason = f"the site {shared} links {names} to another component of the graph"
        else:
            taken |= noise
            continue
        raise ValueError(
            f"With kind='causal', {asked} needs the program's sites to be the graph's mechanisms, "
            f"but {reason}. Use kind='do', which follows the program itself."
        )

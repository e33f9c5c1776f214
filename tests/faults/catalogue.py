"""The faults. Each wraps one function of the package, and none stops the values from adding up."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Fault:
    """A faulty version of the function `target`, and the tests that should catch it.

    `faulty` takes the original function, and then that function's arguments. `tests` are pytest's
    paths or node ids, relative to the folder `tests`.
    """

    target: str
    faulty: Callable
    tests: tuple[str, ...]


FAULTS: dict[str, Fault] = {}


def fault(target, *tests):
    def register(faulty):
        FAULTS[faulty.__name__] = Fault(target, faulty, tests)
        return faulty

    return register


@fault(
    "probshap.families.mechanisms.column:ColumnModel.fit",
    "mechanisms/test_forms.py::test_curves_and_interactions",
)
def dropped_parent(original, self, inputs, earlier=None):
    """The default family leaves out the first parent of a column that has several."""
    others = [item for item in inputs if item.column != inputs[0].column]
    return original(self, others if others and earlier is None else inputs, earlier)


@fault("probshap.families.mechanisms.posterior:Posterior.draws", "mechanisms/test_width.py")
def halved_width(original, self, randomness, name):
    """The default family's coefficients lie half as far from their mode."""
    draws = original(self, randomness, name)
    return (draws + draws[0]) / 2


@fault(
    "probshap.programs.chain:steps_of",
    "values/test_closed_forms.py::test_random_chain_graphs_match_closed_forms",
)
def swapped_flag(original, kind, graph, players):
    """Confounded components interact, and interacting ones are confounded."""
    steps = original(kind, graph, players)
    if kind != "causal":
        return steps
    return tuple(replace(step, confounded=not step.confounded) for step in steps)


@fault(
    "probshap.weights.exact:all_coalitions",
    "weights/test_weights.py::test_exact_weights_match_brute_force_over_the_allowed_orders",
)
def wrong_weight(original, players):
    """Coalitions of all sizes count alike, as in Banzhaf's value, and the remainder is shared."""
    stage = original(players)
    weights = np.where(stage.coalitions.T, 2.0, -2.0) / 2**players
    remainder = stage.weights.sum(axis=0) - weights.sum(axis=0)
    return replace(stage, weights=weights + remainder / players)


@fault("probshap.engine.denoise:posterior_variance", "engine/test_denoise.py")
def noise_kept(original, raw, noise, draws):
    """Monte Carlo noise stays in the spread of the draws."""
    return raw


@fault(
    "probshap.engine.estimate:weigh",
    "engine/test_paired.py::test_a_wide_posterior_has_the_right_mean_and_error",
)
def understated_error(original, plan, values, predictions, link):
    """The errors from sampling features and coalitions are reported at half their size."""
    estimate = original(plan, values, predictions, link)
    return replace(estimate, variances={k: part / 4 for k, part in estimate.variances.items()})


@fault("probshap.families.mechanisms.posterior:Sample.of", "mechanisms/test_width.py")
def clusters_ignored(original, cls, training):
    """The default family takes clustered rows as independent."""
    return original(cls, replace(training, clusters=None))


@fault(
    "probshap.estimands.direct_parts:DirectParts.gains",
    "values/test_closed_forms.py::test_random_chain_graphs_match_closed_forms",
)
def wrong_direct_part(original, self):
    """A tenth of each direct part is counted as indirect."""
    return 0.9 * original(self)


@fault(
    "probshap.families.mechanisms.posterior:Sample.of",
    "mechanisms/test_forms.py::test_sampling_weights_move_the_fit_to_their_population",
)
def weights_ignored(original, cls, training):
    """The default family ignores sampling weights."""
    return original(cls, replace(training, weights=np.ones(len(training))))


@fault(
    "probshap.results.intervals:_quantiles",
    "results/test_tables.py::test_intervals_cover_a_new_draw_as_often_as_they_claim",
)
def wrong_level(original, draws, tail):
    """A 95% interval holds 90% of the posterior."""
    return original(draws, 2 * tail)

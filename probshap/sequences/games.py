"""The games of the four views, made so that new lengths seldom need a new compilation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probshap.families import Step
from probshap.games import Meter, Request, SampledGame, Schedule, Values
from probshap.games.chunks import Shape
from probshap.predictors import Predictor
from probshap.programs import ChainProgram
from probshap.sequences.programs import Rollout, StepProgram
from probshap.sequences.transitions import Transitions

_SHORTEST_BUCKET = 8
_SAMPLES_PER_CALL = 5000
_DRAWS_PER_CALL = 25
_NUMBERS_PER_CALL = 2**21
_MOST_SOBOL_DIMENSIONS = 21_201


class StepGame(SampledGame):
    """Draws one step given its history."""

    def default_samples(self, coalitions: int, posterior: bool) -> int:
        """A quarter of a table's budget, since a sequence is many rows and each is dear."""
        return max(super().default_samples(coalitions, posterior) // 4, 4 if posterior else 16)


class RolloutGame(SampledGame):
    """Draws whole sequences of any length up to its source's.

    Shorter ones are filled up here, with steps that no player, weight or predictor sees.
    """

    source: Rollout

    def schedule(
        self,
        weights: np.ndarray,
        absent: np.ndarray,
        samples: int,
        posterior: bool,
        earlier: Schedule | None,
    ) -> tuple[np.ndarray, Schedule]:
        # One absent step out of many can hold most of the variance, if it is a late one.
        absent = (1 + absent) / 2
        counts, schedule = super().schedule(weights, absent, samples, posterior, earlier)
        return counts, replace(schedule, block=self.source.least_block)

    def shape(self, request: Request, by_draw: bool) -> Shape:
        """One that does not depend on the length, with few slots since a draw may have few."""
        block, width = request.schedule.block, len(self.source.features.schema)
        samples = min(_SAMPLES_PER_CALL, _NUMBERS_PER_CALL // width)
        calls = request.draw_count if by_draw else -(-request.draw_count // _DRAWS_PER_CALL)
        draws = -(-request.draw_count // calls)
        return Shape(1, max(samples // (2 * block * max(draws, 4 * by_draw)), 1), draws, block)

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, meter: Meter
    ) -> Values:
        def filled(array: np.ndarray, value: bool) -> np.ndarray:
            spare = len(self.source.features.schema) - array.shape[-1]
            return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, spare)], constant_values=value)

        request = replace(
            request,
            present=filled(request.present, True),
            shown=filled(request.shown, True),
            unseen=filled(request.unseen, False),
        )
        return super().evaluate(predictor, filled(rows, False), request, meter)


def step_game(
    transitions: Transitions, components: Sequence[Step], depth: int, seed: int
) -> StepGame:
    """The game of a step with `depth` steps of history."""
    if (key := ("step", tuple(components), depth, seed)) not in transitions.games:
        program = StepProgram(transitions.models[depth], components)
        transitions.games[key] = StepGame(program, seed + depth)
    return transitions.games[key]


def pooled_game(transitions: Transitions, seed: int) -> StepGame:
    """The game of a step whose absent features are those of any training step."""
    if (key := ("pooled", seed)) not in transitions.games:
        whole = Step(tuple(range(len(transitions.schema))), confounded=True)
        transitions.games[key] = StepGame(ChainProgram(transitions.pooled, [whole]), seed)
    return transitions.games[key]


def rollout_game(
    transitions: Transitions, components: Sequence[Step], length: int, causal: bool, seed: int
) -> RolloutGame:
    """The game of whole sequences, which lengths share up to each power of two."""
    bucket = max(1 << max(length - 1, transitions.lags).bit_length(), _SHORTEST_BUCKET)
    if (key := ("rollout", tuple(components), bucket, causal, seed)) not in transitions.games:
        programs = [StepProgram(model, components) for model in transitions.models]
        source = Rollout(programs, transitions.steps, bucket, causal)
        if source.uniforms > _MOST_SOBOL_DIMENSIONS:
            raise ValueError(
                f"A sequence of {length:,} steps and {len(transitions.schema)} features is too "
                "long to be drawn whole. Explain its last steps, or use `by='running'`."
            )
        transitions.games[key] = RolloutGame(source, seed)
    return transitions.games[key]

"""The games of the four views. Sequences of similar length share a compilation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probshap.engine.games import Request, Runner, SampledGame, Schedule, Values
from probshap.engine.games.slots import Shape
from probshap.families import Step
from probshap.predictors import Predictor
from probshap.programs import FamilyProgram
from probshap.sequences.programs import Rollout, StepProgram
from probshap.sequences.transitions import Transitions

_MIN_PADDED_LENGTH = 8
_SAMPLES_PER_CALL = 5000
_RUN = 8
_NUMBERS_PER_CALL = 2**21
_MAX_SOBOL_DIMENSIONS = 21_201


class StepGame(SampledGame):
    """Draws one step given its history."""

    effort_divisor = 4  # Fewer default samples: a sequence has many rows, and each is expensive.


class RolloutGame(SampledGame):
    """Draws whole sequences of any length up to that of its sampler.

    Shorter sequences are padded here, with steps that no player, weight or predictor uses.
    """

    sampler: Rollout

    def schedule(
        self, weights: np.ndarray, absent: np.ndarray, samples: float, earlier: Schedule | None
    ) -> tuple[np.ndarray, Schedule]:
        # One absent step out of many can hold most of the variance, if it is a late one.
        return super().schedule(weights, (1 + absent) / 2, samples, earlier)

    def moving(self, membership: np.ndarray) -> np.ndarray:
        return np.ones(len(membership), dtype=bool)

    def shape(self, request: Request) -> Shape:
        """A block shape that does not depend on the length."""
        block, width = self.sampler.least_block, len(self.sampler.features.schema)
        slots = max(min(_SAMPLES_PER_CALL, _NUMBERS_PER_CALL // width) // block, _RUN)
        if request.draws is None:
            return Shape(1, 1, slots, block)
        return Shape(1, slots // _RUN, _RUN, block)

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, runner: Runner
    ) -> Values:
        def padded(array: np.ndarray, value: bool) -> np.ndarray:
            padding = len(self.sampler.features.schema) - array.shape[-1]
            return np.pad(
                array, [(0, 0)] * (array.ndim - 1) + [(0, padding)], constant_values=value
            )

        present, shown = padded(request.present, True), padded(request.shown, True)
        request = replace(request, present=present, shown=shown)
        return super().evaluate(predictor, padded(rows, False), request, runner)


def step_game(
    transitions: Transitions, components: Sequence[Step], depth: int, seed: int
) -> StepGame:
    """The game of a step with `depth` steps of history."""
    key = "step", tuple(components), depth, seed
    if key not in transitions.games:
        program = StepProgram(transitions.models[depth], components)
        transitions.games[key] = StepGame(program, seed + depth)
    return transitions.games[key]


def pooled_game(transitions: Transitions, seed: int) -> StepGame:
    """The game of a step whose absent features are those of any training step."""
    key = "pooled", seed
    if key not in transitions.games:
        whole = Step(tuple(range(len(transitions.schema))), confounded=True)
        transitions.games[key] = StepGame(FamilyProgram(transitions.pooled, [whole]), seed)
    return transitions.games[key]


def rollout_game(
    transitions: Transitions, components: Sequence[Step], length: int, causal: bool, seed: int
) -> RolloutGame:
    """The game of whole sequences. All lengths up to the next power of two share it."""
    padded_length = max(1 << max(length - 1, transitions.lags).bit_length(), _MIN_PADDED_LENGTH)
    key = "rollout", tuple(components), padded_length, causal, seed
    if key not in transitions.games:
        programs = [StepProgram(model, components) for model in transitions.models]
        sampler = Rollout(programs, transitions.steps, padded_length, causal)
        if sampler.uniforms > _MAX_SOBOL_DIMENSIONS:
            raise ValueError(
                f"A sequence of {length:,} steps and {len(transitions.schema)} features is too "
                "long to be drawn whole. Explain its last steps, or use `by='running'`."
            )
        transitions.games[key] = RolloutGame(sampler, seed)
    return transitions.games[key]

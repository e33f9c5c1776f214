"""Compile a function in two stages: what all rows share, and what each row adds.

Factorising a covariance for a coalition, or turning Sobol numbers into normal ones, costs more
than the rest of a sample, and is the same for every explained row. Splitting the traced program
does that work once, without any family having to say which work it is.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from probshap.common.memo import Memo
from probshap.common.precision import float64
from probshap.programs.handlers import TRACING

_executables = Memo(size=lambda _: 1, room=64)
_OPTIONS = {
    # The default level unrolls each block of samples, which takes long and gains nothing.
    "xla_backend_optimization_level": 2,
    # We run one call on each core, so XLA's own threads would only get in the way.
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


class Staged:
    """`function(shared, rows)` as `finish(prepare(shared), rows)`, for these shapes."""

    def __init__(self, function: Callable[[Any, Any], Any], shared: Any, rows: Any) -> None:
        self._tile = rows.shape
        with TRACING, float64():
            traced, shapes = jax.make_jaxpr(function, return_shape=True)(shared, rows)
            self._constants = jax.device_put(list(traced.consts))
            self._outputs: Any = jax.tree.structure(shapes)
            first, second = _split(traced.jaxpr)
            # Inputs that the second stage needs as they are bypass the first.
            self._passed = [first.invars.index(v) for v in second.invars if v in first.invars]
            self._first, self._second = _compile(first, second)

    def over(self, shared: Any, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
        """Each tile of any number of rows, and the function's two outputs for it."""
        prepared = self.prepare(shared)
        for start in range(0, len(rows), self._tile[0]):
            tile = rows[start : start + self._tile[0]]
            output, notes = self.finish(prepared, np.resize(tile, self._tile))
            yield tile, np.asarray(output)[: len(tile)], notes

    def prepare(self, shared: Any) -> list[jax.Array]:
        with jax.enable_x64(True):
            inputs = [*self._constants, *jax.tree.leaves(shared)]
            return [*jax.device_put([inputs[i] for i in self._passed]), *self._first(*inputs)]

    def finish(self, prepared: Sequence[jax.Array], rows: Any) -> Any:
        with jax.enable_x64(True):
            return self._outputs.unflatten(self._second(*prepared, rows))


def _split(jaxpr: Any) -> tuple[Any, Any]:
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    shared, rows = inputs[:-1], inputs[-1:]
    whole = _part(jaxpr, inputs, jaxpr.outvars, jaxpr.eqns)
    whole, _ = dce_jaxpr(whole, [True] * len(jaxpr.outvars), instantiate=True)
    varying = set(rows)
    for equation in whole.eqns:
        if varying.intersection(_variables(equation.invars)):
            varying.update(equation.outvars)
    late, needed = [], dict.fromkeys(_variables(whole.outvars))
    for equation in reversed(whole.eqns):
        # A broadcast is free to repeat but dear to store.
        repeated = equation.primitive.name == "broadcast_in_dim" and equation.outvars[0] in needed
        if repeated or varying.intersection(equation.outvars):
            late.append(equation)
            for variable in equation.outvars:
                needed.pop(variable, None)
            needed.update(dict.fromkeys(_variables(equation.invars)))
    passed = [variable for variable in shared if variable in needed]
    made = [variable for variable in needed if variable not in inputs]
    early = [equation for equation in whole.eqns if not varying.intersection(equation.outvars)]
    second = _part(jaxpr, [*passed, *made, *rows], whole.outvars, late[::-1])
    return _part(jaxpr, shared, made, early), second


def _variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def _part(jaxpr: Any, inputs: Sequence[Any], outputs: Sequence[Any], equations: Any) -> Any:
    return jaxpr.replace(
        constvars=[],
        invars=list(inputs),
        outvars=list(outputs),
        eqns=list(equations),
        debug_info=jaxpr.debug_info.with_unknown_names(),
    )


def _compile(*jaxprs: Any) -> list[Any]:
    """Compile side by side, since XLA uses one core for each."""
    with ThreadPoolExecutor() as pool:
        started = []
        for jaxpr in jaxprs:
            function = jax.jit(
                core.jaxpr_as_fun(jaxpr), keep_unused=True, compiler_options=_OPTIONS
            )
            started.append(pool.submit(_executable, function, function.lower(*jaxpr.in_avals)))
    return [future.result() for future in started]


def _executable(function: Any, lowered: Any) -> Any:
    """Data are arguments, so explainers of the same shape share one executable."""
    with jax.enable_x64(True):
        text = lowered.as_text()
        if "callback" in text:  # The text does not say which Python function is called.
            lowered.compile()
            return function  # With callbacks, only `jit` itself dispatches quickly.
        return _executables.get(hashlib.sha256(text.encode()).digest(), lowered.compile)

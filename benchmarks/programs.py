"""Values of a numpyro program, against the loops that its author would write.

The model has five nonlinear sites, and 20 rows are explained over all 32 coalitions. The loops are
timed on a few cases and scaled. Every time includes compilation.
"""

import time

import jax
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive

import probshap as ps
from benchmarks.common import print_table, rms
from models.generative import WORLDS
from probshap.engine.games import Request, Runner, Schedule

WORLD = WORLDS["nonlinear chain"]
ROWS, SAMPLES, LOOP_SAMPLES = 20, 1024, 1000
CASES = [["e"], ["c"], ["b", "d"]]
LOOPED = ROWS * 30  # The empty and the full coalition are left out of the loops' cost.
TWO_COMPONENTS = ps.ChainGraph([["a", "b"], ["c", "d", "e"]], confounding=False)


def timed(clock, function, *arguments):
    started = clock()
    result = function(*arguments)
    return clock() - started, result


def by_mcmc(known):
    kernel = NUTS(handlers.condition(WORLD.model, known))
    mcmc = MCMC(kernel, num_warmup=500, num_samples=LOOP_SAMPLES, progress_bar=False)
    mcmc.run(jax.random.key(0))
    return WORLD.predict(pd.DataFrame(jax.device_get(mcmc.get_samples()) | known)).to_numpy()


def by_predictive(known):
    samples = Predictive(handlers.do(WORLD.model, known), num_samples=LOOP_SAMPLES)
    return WORLD.predict(pd.DataFrame(jax.device_get(samples(jax.random.key(0))) | known))


def loop(clock, function, row):
    """The scaled time of a loop, after one call to warm it up, and each case's predictions."""
    function(row[CASES[0]].to_dict())
    runs = [timed(clock, function, row[case].to_dict()) for case in CASES]
    return LOOPED * np.mean([seconds for seconds, _ in runs]), [outputs for _, outputs in runs]


def explain(clock, rows, kind, samples):
    """The time to get ready (from the bare model to one explained row), and that for all rows."""

    def start():
        program = ps.Program(WORLD.model, features=list(rows))
        explainer = ps.Explainer(WORLD.predict, program, TWO_COMPONENTS, kind=kind)
        explainer(rows[:1], posterior=False, samples=samples, progress=False)
        return explainer

    ready, explainer = timed(clock, start)
    work, result = timed(
        clock, lambda: explainer(rows, posterior=False, samples=samples, progress=False)
    )
    return ready, work, explainer, result


def effective_size(explainer, row, outputs):
    """Of `SAMPLES` samples in the loop's cases, from the spread of independent replicates."""
    present = np.array([row.index.isin(case) for case in CASES])
    stop = np.full(len(CASES), SAMPLES // 2)
    schedule = Schedule(32, 128, 16 * SAMPLES * len(CASES))
    request = Request.of(present, present[0] & False, stop, schedule)
    game = explainer._problem.cases[0].game
    values = game.evaluate(explainer.predictor, row.to_numpy()[None], request, Runner())
    variance = np.square(values.noise[0, 0]).sum(axis=0) * 16
    return np.exp(np.log(np.var(outputs, axis=1) / variance).mean())


def main(clock=time.perf_counter) -> None:
    rows = pd.DataFrame(Predictive(WORLD.model, num_samples=ROWS)(jax.random.key(1)), dtype=float)
    row, table = rows.iloc[0], []

    def compare(label, baseline, seconds, note):
        table.append(
            [label, f"{seconds:.1f}", f"{baseline:.1f}", f"{baseline / seconds:.3g}", note]
        )

    baseline, _ = loop(clock, by_predictive, row)
    ready, work, _, _ = explain(clock, rows, "do", SAMPLES)
    compare("do, against `Predictive(do(...))`", baseline, ready + work, "")

    baseline, outputs = loop(clock, by_mcmc, row)
    theirs = np.exp(np.log(array_stats.ess(np.array(outputs)[:, None], method="mean")).mean())
    ready, work, explainer, conditional = explain(clock, rows, "conditional", SAMPLES)
    note = (
        f"effective size {effective_size(explainer, row, outputs):.0f} against {theirs:.0f}; "
        f"worst R-hat {conditional.diagnostics['r_hat'].max():.2f}"
    )
    compare("conditional, against `MCMC.run`", baseline, ready + work, note)

    start, more, _, causal = explain(clock, rows, "causal", SAMPLES // 4)
    more *= np.square(rms(causal.mc_error) / rms(conditional.mc_error))
    note = (
        f"scaled to equal error; {more:.1f} s against {work:.1f} s without compilation; "
        f"worst R-hat {causal.diagnostics['r_hat'].max():.2f}"
    )
    compare("causal, two components, against conditional", ready + work, start + more, note)
    print_table(table, ["values", "seconds", "baseline", "times faster", "notes"])


if __name__ == "__main__":
    main()

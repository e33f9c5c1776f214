"""The running view on 100 shop visits, against `shap.KernelExplainer` applied step by step.

Both give marginal values of the seven features, against the pooled training steps, and call the
same LSTM. Compiling is left out. Errors are RMS over the first visits, from exact values.
"""

from functools import partial
from math import comb

import numpy as np
import shap

from benchmarks.common import best_time, print_table, rms
from models import shop
from probshap.sequences import explain_sequences

CHECKED_VISITS = 8
SEEDS = 4


def exact_terms(model, visits, background):
    """Exact values under each background step alone: (steps, background, features)."""
    width = background.shape[1]
    present = (np.arange(2**width)[:, None] >> np.arange(width) & 1).astype(bool)
    chance = np.array([1 / (width * comb(width - 1, size)) for size in range(width)] + [0])
    size = present.sum(axis=1, keepdims=True)
    weights, terms = np.where(present, chance[size - 1], -chance[size]), []
    for steps in visits:
        state = tuple(np.tile(part, (len(background), 1)) for part in model.start)
        for step in steps:
            values = [model.step(state, np.where(on, step, background))[1] for on in present]
            terms.append(np.transpose(values) @ weights)
            state, _ = model.step(state, np.tile(step, (len(background), 1)))
    return np.array(terms)


def step_by_step(model, visits, background):
    def given(history):
        def predict(last):
            earlier = np.broadcast_to(history, (len(last), *history.shape))
            return np.asarray(model(np.concatenate([earlier, last[:, None]], axis=1)))

        return shap.KernelExplainer(predict, background)

    options = {"l1_reg": False, "silent": True}
    return np.array(
        [given(v[:t]).shap_values(v[t], **options) for v in visits for t in range(len(v))]
    )


def main() -> None:
    study = shop.load(train=500)
    background = study.train.to_numpy()
    visits = [steps.to_numpy() for _, steps in study.explain.groupby("visit")]
    terms = exact_terms(study.model, visits[:CHECKED_VISITS], background)
    exact = terms.mean(axis=1)

    def black_box(batch):
        return study.model(batch)

    def ours(model, visits, samples, seed=0):
        options = {"posterior": False, "samples": samples, "seed": seed, "progress": False}
        return explain_sequences(model, study.train, visits, kind="marginal", **options).values

    def our_error(samples):
        some = visits[:CHECKED_VISITS]
        return rms([ours(study.model, some, samples, seed) - exact for seed in range(SEEDS)])

    # All steps share a sampled background, so one run's error is luck: this is its expectation.
    sampled_error = np.sqrt(terms.var(axis=1, ddof=1).mean() * (1 / 100 - 1 / len(background)))
    peers = {
        "100 sampled steps": (shap.sample(background, 100), sampled_error),
        "30 k-means centres": (shap.kmeans(background, 30), None),
    }
    rows, samples = [], 4
    for name, (summary, target) in peers.items():
        step_by_step(black_box, visits[:2], summary)
        theirs, values = best_time(partial(step_by_step, black_box, visits, summary), repeats=1)
        target = target or rms(values[: len(exact)] - exact)
        rows.append([f"shap, {name}", f"{target:.4f}", f"{theirs:.2f}", ""])
        while (error := our_error(samples)) > target:
            samples *= 2
        for form, model in {"black box": black_box, "`Recurrent`": study.model}.items():
            seconds, _ = best_time(partial(ours, model, visits, samples), repeats=2)
            label = f"probshap, {form}, `samples={samples}`"
            rows.append([label, f"{error:.4f}", f"{seconds:.2f}", f"{theirs / seconds:.1f}"])
    print(f"{len(visits)} visits, {len(study.explain)} steps; values of RMS {rms(exact):.3f}\n")
    print_table(rows, ["method", "error", "seconds", "times faster than shap"])


if __name__ == "__main__":
    main()

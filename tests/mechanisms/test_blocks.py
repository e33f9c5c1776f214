"""Blocks of samples in which slots share the columns that an intervention cannot change."""

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from models.worlds import make_world
from probshap.common.precision import float64
from probshap.programs import Block


def assert_sharing_changes_nothing(program, rows):
    """Values given for each sample make the sampler draw every column in every slot."""
    rng, (count, width) = np.random.default_rng(0), rows.shape
    walks = [rng.permutation(width) < np.arange(width)[:, None] for _ in range(6)]
    u = rng.random((3, 4, program.uniforms))[np.arange(6).repeat(width) % 3]
    draws = np.arange(6).repeat(width) // 4
    block = Block(np.vstack(walks), draws, u, np.zeros((len(u), 2), np.uint32), 0, draw_count=2)
    with float64():
        state = program.prepare(block)
        cells = np.broadcast_to(rows.T[:, None, :, None], (width, len(u), count, 4))
        shared, plain = (np.asarray(program.draw_block(state, x)[0]) for x in (rows, cells))
    # Two compilations round differently, which can move a sample across a cutpoint.
    assert np.isclose(shared, plain, rtol=1e-3, atol=1e-3, equal_nan=True).mean() > 0.999
    assert np.asarray(state[2].places)[width:].max(axis=1).sum() < block.present.size / 2


@pytest.mark.long
@pytest.mark.parametrize(("seed", "kind"), [(0, "causal"), (1, "causal"), (2, "conditional")])
def test_shared_columns_are_those_that_each_slot_would_draw(seed, kind):
    world = make_world(seed, 9 if kind == "causal" else 6, "mixed")
    table = world.sample(400)
    program = ps.Explainer(world.predict, table, world.graph, kind=kind).program
    assert_sharing_changes_nothing(program, program.features.schema.read(table[:5]).matrix)


@pytest.mark.filterwarnings("ignore::probshap.ReliabilityWarning")
@pytest.mark.parametrize("cell", [2.0, 5.0])
def test_an_absent_constant_takes_its_training_value(cell):
    table = pd.DataFrame({"dose": np.linspace(-1, 1, 200), "batch": 2.0})
    explainer = ps.Explainer(
        lambda X: X["dose"] + X["batch"], table, ps.ChainGraph([["batch"], ["dose"]])
    )
    result = explainer({"dose": 0.5, "batch": cell}, posterior=False)
    np.testing.assert_allclose(result.values, [[0.5, cell - 2]], atol=0.02)
    assert result.base_values == pytest.approx(2, abs=0.02)

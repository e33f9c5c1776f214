"""The axioms, and independence from order and units, in random situations."""

from dataclasses import replace

import numpy as np
import pytest

from tests.properties.situations import CONSTANT, UNREAD, Situation, as_numbers, outputs

# For each family, how many seeds run by default, in CI, and in the broad sweep.
SEEDS = {None: (3, 16, 100), "gaussian": (1, 2, 24), "auto": (0, 3, 24), "mixture": (0, 0, 12)}


def situations():
    for family, (quick, long, slow) in SEEDS.items():
        for seed in range(slow):
            marks = () if seed < quick else pytest.mark.long if seed < long else pytest.mark.slow
            yield pytest.param((seed, family), marks=marks, id=f"{family or 'rows'}-{seed}")


@pytest.fixture(scope="module", params=situations())
def job(request):
    return Situation.random(*request.param)


def draws(result):
    """(draws, rows, players, outputs), with a plug-in estimate as one draw."""
    return result.values[None] if result.draw_array is None else result.draw_array


def assert_equal(found, expected, rounding=1e-9):
    np.testing.assert_allclose(found, expected, rtol=0, atol=rounding)


def test_values_and_parts_add_up_in_every_draw(job):
    result = job.result
    base = result.base_values if result.draw_array is None else result.base_draw_array
    predictions = outputs({name: as_numbers(cells) for name, cells in job.rows.items()})
    assert_equal(draws(result).sum(axis=2) + base - predictions, 0)
    assert_equal(draws(result).mean(axis=0), result.values)
    if job.options["decompose"]:
        assert not result.indirect.base_values.any()
        assert_equal(draws(result.direct) + draws(result.indirect), draws(result))


def test_values_are_linear_in_the_predictor(job):
    assert_equal(job.result.values @ [2, -1, -1], 0)


def test_a_constant_column_gets_nothing(job):
    assert_equal(draws(job.result)[:, :, np.equal(job.players(), CONSTANT)], 0)


def test_an_unread_column_has_no_direct_part_and_no_marginal_value(job):
    """Exactly, unless coalitions are sampled, or a marginal value compares separate samples."""
    part = job.result if job.kind == "marginal" else job.result.direct
    if part is None:
        part = replace(job, options=job.options | {"decompose": True}).result.direct
    unread = np.equal(job.players(), UNREAD)
    separate = job.kind == "marginal" and job.family is not None
    error = part.mc_error[:, unread] if separate or part.settings["coalitions_sampled"] else 0
    np.testing.assert_array_less(np.abs(part.values[:, unread]), 5 * error + 1e-9)


def test_the_order_of_rows_and_the_other_rows_do_not_matter(job):
    other = job.explain(job.table.sample(frac=1, random_state=0), job.rows.iloc[[3, 1]])
    assert_equal(draws(other), draws(job.result)[:, [3, 1]])


def test_the_order_of_columns_does_not_matter(job):
    """An array's columns are known only by position, so they get other random numbers."""
    table = job.table.iloc[:, ::-1]
    other, result = job.explain(table, table[:5]), job.result
    back = [job.players(table).index(name) for name in job.players()]
    if job.container != "array":
        assert_equal(draws(other)[:, :, back], draws(result))
    else:
        error = np.hypot(other.mc_error[:, back], result.mc_error)
        np.testing.assert_array_less(
            np.abs(other.values[:, back] - result.values), 5 * error + 1e-9
        )


def test_units_do_not_matter(job):
    """An offset of 1e9 leaves seven digits of a column, so only five are asked of the values."""
    for scale, offset, rounding in [(1e-9, 0, 1e-9), (1e12, 0, 1e-9), (1, 1e9, 1e-5)]:
        moved = replace(job, scale=scale, offset=offset)
        assert_equal(draws(moved.result), draws(job.result), rounding)

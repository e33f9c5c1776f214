"""The rule by which a tutorial's printed numbers are compared with those on its page."""

import re

import numpy as np
import pandas as pd
import pytest

from tutorials.compare import differences
from tutorials.run import PAGES, outputs

SHOWN = """\
Values for 42 rows on 2012-10-09, with probshap 1.2.0, in 3.1 seconds. The typical error is
  0.173, and rows hold 91% of the variance.
               mean   sd  lower  upper  mc_error
feature
body mass      99.1  2.3   94.7  104.2       0.2
glucose        -2.3  0.3   -3.1   -1.6       0.0
The gap is -0.0382 ± 0.024.
             marginal  causal
trend       1041000.0     NaN
"""


def edited(old, new):
    assert SHOWN.count(old) == 1
    return SHOWN.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("99.1", "100.0"),
        ("-2.3", "-2.1"),
        ("104.2", "105.9"),
        ("0.173", "0.179"),
        ("91%", "89%"),
        ("3.1 seconds", "120 seconds"),
        ("-0.0382", "0.0411"),
        ("1041000.0", "1043000.0"),
        ("is\n  0.173,", "is 0.173,\n "),
    ],
)
def test_noise_passes(old, new):
    assert not differences(SHOWN, edited(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("99.1", "101.0"),  # Less than 5%, and less than the sd, but many numerical errors.
        ("-2.3", "2.3"),
        (" 2.3 ", " 1.2 "),
        ("104.2", "109.0"),
        ("0.173", "0.2"),
        ("91%", "85%"),
        ("42 rows", "50 rows"),
        ("2012-10-09", "2012-10-10"),
        ("1.2.0", "1.2.1"),
        ("-0.0382", "0.2"),
        ("1041000.0", "918000.0"),
        ("NaN", "1.0"),
        ("glucose", "sugar"),
        ("NaN\n", "NaN\nA new caution.\n"),
    ],
)
def test_a_stale_number_or_word_is_named(old, new):
    (message,) = differences(SHOWN, edited(old, new))
    assert "is now" in message


def test_rows_may_change_places_but_not_their_numbers():
    lines = SHOWN.splitlines()
    lines[4], lines[5] = lines[5], lines[4]
    assert not differences(SHOWN, "\n".join(lines))
    lines[4], lines[5] = lines[5][:15] + lines[4][15:], lines[4][:15] + lines[5][15:]
    assert differences(SHOWN, "\n".join(lines))


@pytest.mark.parametrize("columns", [slice(None), ["mean", "lower", "upper"]], ids=["all", "some"])
def test_summaries_of_other_draws_pass_and_a_shift_of_two_sds_does_not(columns):
    def printed(seed, shift=0):
        draws = np.random.default_rng(seed).normal(5 + shift, 1, (100, 3))
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
        sd = draws.std(axis=0)
        cells = {"mean": draws.mean(axis=0), "sd": sd, "lower": lower, "upper": upper}
        table = pd.DataFrame(cells | {"mc_error": sd / 10}, list("abc"))
        return table.loc[:, columns].round(2).to_string()

    # Five errors of one run are 3.5 of a difference, which 15 numbers pass 99 times in 100.
    assert sum(bool(differences(printed(k), printed(100 + k))) for k in range(40)) <= 3
    assert all(differences(printed(k), printed(100 + k, shift=2)) for k in range(10))


@pytest.mark.parametrize("name", PAGES)
def test_every_stored_output_would_notice_if_its_decimals_were_doubled(name):
    def doubled(number):
        return f"{2 * float(number[0]):.{len(number[1])}f}"

    shown = outputs(PAGES[name].read_text("utf-8"))
    changed = [re.sub(r"\d+\.(\d+)", doubled, output) for output in shown]
    assert changed != shown
    for old, new in zip(shown, changed, strict=True):
        assert bool(differences(old, new)) == (old != new)

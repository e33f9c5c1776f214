import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probshap as ps

FEATURES = ["size", "staff", "growth"]
EUROPEAN = ["--separator", ";", "--decimal", ","]


def european(text):
    return text.replace(",", ";").replace(".", ",")


def grouped(text, mark):
    return re.sub(r";1(\d{3},)", rf";1{mark}\1", european(text))


def rewrite(change, encoding="utf-8", names=("train.csv", "rows.csv")):
    for path in map(Path, names):
        path.write_bytes(change(path.read_text()).encode(encoding))


@pytest.fixture(scope="module")
def expected(shops):
    model, table = shops
    return ps.Explainer(model, table[6:][FEATURES], kind="marginal")(table[:6])


SAME = {
    "byte-order mark": (lambda text: "\ufeff" + text, []),
    "mark before a quote": (lambda text: "\ufeff" + text.replace("shop", '"shop"'), []),
    "Windows line ends": (lambda text: text.replace("\n", "\r\n"), []),
    "old line ends": (lambda text: text.replace("\n", "\r"), []),
    "blank rows": (lambda text: text.replace("\n", "\n\n,,,,\n  \n"), []),
    "spaces": (lambda text: text.replace(",", " , "), []),
    "capitals": (str.upper, []),
    "trailing separator": (lambda text: text.replace("\n", ",\n"), []),
    "typographic minus": (lambda text: text.replace("-", "\N{MINUS SIGN}"), []),
    "semicolons": (lambda text: text.replace(",", ";"), ["--separator", ";"]),
    "tabs": (lambda text: text.replace(",", "\t"), ["--separator", "tab"]),
    "title": (lambda text: "Shops\n\n" + text, ["--skip-rows", "2"]),
    "decimal commas": (european, EUROPEAN),
    "thousands points": (lambda text: grouped(text, "."), [*EUROPEAN, "--thousands", "."]),
    "thousands spaces": (lambda text: grouped(text, "\xa0"), [*EUROPEAN, "--thousands", "space"]),
}


@pytest.mark.parametrize(("change", "options"), SAME.values(), ids=SAME)
def test_a_variant_reads_the_same(quick, expected, change, options):
    rewrite(change)
    run = quick("--index", "shop", *options)
    run.matches(expected)
    assert run.values["row"][0] == "000"


REFUSED = {
    "semicolons": (lambda text: text.replace(",", ";"), [], "--separator"),
    "semicolons and decimal commas": (european, [], "--separator"),
    "decimal commas": (european, ["--separator", ";"], "line 2: column 'size'.*--decimal"),
    "points under --decimal": (str, ["--decimal", ","], "line 2: column 'size'.*--decimal"),
    "points as thousands": (str, ["--decimal", ",", "--thousands", "."], "column 'size'"),
    "thousands": (lambda text: grouped(text, "."), EUROPEAN, "--thousands"),
    "title": (lambda text: "Shops\n" + text, [], "--skip-rows"),
    "blank first line": (lambda text: "\n" + text, [], "--skip-rows"),
    "padded title": (lambda text: "Shops,,,,\n,,,,\n" + text, [], "--skip-rows 2"),
    "units": (lambda text: text.replace("\n", "\n,m2,n,%,k\n", 1), [], "line 2.*units"),
    "remark": (lambda text: text + "Source: ours,,,,\n", [], "line 56 holds none"),
    "short line": (lambda text: text + "060,4,0.5,3\n", [], "line 56 has 4 fields"),
    "long line": (lambda text: text + "060,1,500,4,0.5,3\n", [], "line 56, saw 6"),
    "open quote": (lambda text: text.replace("\n010", '\n"010'), [], "is not a table"),
    "averages": (lambda text: text + "Average,1500,7,0,5\n", [], "line 56 looks like"),
    "error cell": (lambda text: text + "060,#REF!,4,0.5,3\n", [], "line 56.*'#REF!'"),
    "infinity": (lambda text: text + "060,inf,4,0.5,3\n", [], "line 56.*finite"),
    "brackets": (lambda text: text + "060,900,4,(0.5),3\n", [], "minus sign"),
    "name twice": (lambda text: text.replace("sales", "size"), [], "2 columns named 'size'"),
    "absent column": (lambda text: text.replace("staff", "staf"), [], "Did you mean 'staf'"),
    "header only": (lambda text: text.splitlines()[0], [], "no rows"),
    "empty": (lambda text: "", [], "is empty"),
}


@pytest.mark.parametrize(("change", "options", "words"), REFUSED.values(), ids=REFUSED)
def test_a_file_that_does_not_read_names_the_cause(quick, change, options, words):
    rewrite(change)
    assert re.search(f"train.csv.*{words}", quick(*options).error)


def test_an_unlabelled_row_of_totals_is_refused(quick, shops):
    totals = ",".join(f"{total:.2f}" for total in shops[1][:6].iloc[:, 1:].sum())
    rewrite(lambda text: f"{text},{totals}\n", names=["rows.csv"])
    assert "rows.csv, line 8 looks like a row of totals" in quick().error


def test_points_that_may_mark_thousands_are_asked_about(quick, shops):
    model, table = shops
    whole = table.round().astype(dict.fromkeys(FEATURES, int))
    for name, part in (("train.csv", whole[6:]), ("rows.csv", whole[:6])):
        part = part.assign(size=[f"{size:,}".replace(",", ".") for size in part["size"]])
        part.to_csv(name, sep=";", index=False)
    assert re.search("train.csv, line 2: column 'size'.*--thousands", quick(*EUROPEAN[:2]).error)
    expected = ps.Explainer(model, whole[6:][FEATURES], kind="marginal")(whole[:6])
    quick(*EUROPEAN, "--thousands", ".").matches(expected)
    assert quick(*EUROPEAN[:2], "--decimal", ".").status == 0


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for_and_then_read(quick, expected, encoding):
    rewrite(lambda text: text.replace("\n000", "\nZürich"), encoding, ["rows.csv"])
    assert "--encoding" in quick("--index", "shop").error
    run = quick("--index", "shop", "--encoding", "utf-8", encoding)
    run.matches(expected)
    assert run.values["row"][0] == "Zürich"


def test_tsv_and_parquet_read_the_same(quick, shops, expected):
    shops[1][6:].to_csv("train.TSV", sep="\t", index=False)
    shops[1][:6].set_index("shop").to_parquet("rows.parquet")
    run = quick("--train", "train.TSV", "--rows", "rows.parquet", "--index", "shop")
    run.matches(expected)
    assert run.values["row"][0] == "000"


def test_other_files_are_refused_by_name(quick):
    Path("rows.parquet").write_text("a,b")
    assert "rows.parquet is not a Parquet table" in quick("--rows", "rows.parquet").error
    assert "workbook" in quick("--rows", "rows.xlsx").error


def test_missing_cells_reach_the_model_and_are_counted(quick, shops):
    model, table = shops
    table = table.assign(growth=table["growth"].mask(np.arange(60) % 10 == 0))
    table[6:].to_csv("train.csv", index=False, na_rep="?")
    table[:6].to_csv("rows.csv", index=False)
    assert "--missing" in quick().error
    run = quick("--missing", "?")
    run.matches(ps.Explainer(model, table[6:][FEATURES], kind="marginal")(table[:6]))
    assert "Read 5 cells as missing: 'growth' (5). The first is in train.csv, line 6." in run.err


def test_repeated_labels_are_warned_of(quick, shops):
    pd.concat([shops[1][:2]] * 2).to_csv("rows.csv", index=False)
    run = quick("--index", "shop")
    assert "repeats '000', '001'" in run.err
    assert len(run.values) == 12

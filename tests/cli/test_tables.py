import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probshap as ps

FEATURES = ["size", "staff", "growth"]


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
    "title": (lambda text: "Shops\nExported by us, 2024\n\n" + text, []),
    "padded title": (lambda text: "Size,,,,\n,,,,\n" + text, []),
    "closing remark": (lambda text: text + "\nSource: ours,,,,\nAll rights reserved\n", []),
    "thousands points": (lambda text: grouped(text, "."), []),
    "thousands spaces": (lambda text: grouped(text, "\xa0"), []),
    "thousands commas": (lambda text: re.sub(r",1(\d{3}\.\d+)", r',"1,\1"', text), []),
    "currency": (lambda text: re.sub(r",(1\d{3}\.)", r",$\1", text), []),
    "accountants' minus": (lambda text: re.sub(r"-([\d.]+)", r"(\1)", text), []),
    "stated form": (
        lambda text: "Shops\n\n" + grouped(text, "."),
        ["--separator", ";", "--decimal", ",", "--thousands", ".", "--skip-rows", "2"],
    ),
    "spaces between fields": (lambda text: text.replace(",", " "), ["--separator", "space"]),
}


@pytest.mark.parametrize(("change", "options"), SAME.values(), ids=SAME)
def test_a_variant_reads_the_same(quick, expected, change, options):
    rewrite(change)
    run = quick("--index", "shop", *options)
    run.matches(expected)
    assert run.values["row"][0] == "000"


REFUSED = {
    "spaces between fields": (lambda text: text.replace(",", " "), [], "--separator"),
    "points under --decimal": (str, ["--decimal", ","], "line 2: column 'size'.*--decimal"),
    "two decimal marks": (
        lambda text: european(text) + "060;9.5;4;1;3\n",
        [],
        "line 56.*--decimal",
    ),
    "NUL": (lambda text: text.replace("010", "0\0"), [], "--encoding"),
    "percent": (lambda text: text + "060,900,4,5%,3\n", [], "line 56.*percentage is ambiguous"),
    "units": (lambda text: text.replace("\n", "\n,m2,n,%,k\n", 1), [], "line 2.*units"),
    "remark": (lambda text: text + "Source: ours,,,,\n", [], "line 56 holds none"),
    "short line": (lambda text: text + "060,4,0.5,3\n", [], "line 56 has 4 fields"),
    "long line": (lambda text: text + "060,1,500,4,0.5,3\n", [], "line 56 has 6 fields"),
    "open quote": (lambda text: text.replace("\n010", '\n"010'), [], "line 6 .*quotes"),
    "averages": (lambda text: text + "Average,1500,7,0,5\n", [], "line 56 looks like"),
    "error cell": (lambda text: text + "060,#REF!,4,0.5,3\n", [], "line 56.*'#REF!'"),
    "infinity": (lambda text: text + "060,inf,4,0.5,3\n", [], "line 56.*finite"),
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
    assert re.search("train.csv, line 2: column 'size'.*--decimal", quick().error)
    expected = ps.Explainer(model, whole[6:][FEATURES], kind="marginal")(whole[:6])
    quick("--decimal", ",").matches(expected)
    quick("--thousands", ".").matches(expected)
    assert quick("--decimal", ".").status == 0


def test_the_rows_take_the_training_tables_decimal_mark_if_they_show_none(quick, shops):
    rewrite(european)
    Path("rows.csv").write_text("size;staff;growth\n1.500;7;1,250\n")
    row = pd.DataFrame({"size": [1500.0], "staff": [7], "growth": [1.25]})
    quick().matches(ps.Explainer(shops[0], shops[1][6:][FEATURES], kind="marginal")(row))


def test_a_stated_encoding_prevails(quick):
    rewrite(lambda text: text.replace("\n000", "\nZürich"), "mac_roman", ["rows.csv"])
    assert "If names look wrong, pass --encoding" in quick().err
    assert quick("--index", "shop", "--encoding", "mac_roman").values["row"][0] == "Zürich"
    assert "not utf-8 text" in quick("--encoding", "utf-8").error


def test_a_workbook_gives_the_sheet_that_holds_the_features(quick, shops, expected):
    table = shops[1]
    with pd.ExcelWriter("both.xlsx") as book:
        pd.DataFrame({"Notes": ["Ours"]}).to_excel(book, sheet_name="about")
        table[6:].to_excel(book, sheet_name="old", startrow=2, startcol=1, index=False)
        table[:6].to_excel(book, sheet_name="new")
    files = ["--train", "both.xlsx", "--rows", "both.xlsx"]
    assert "the sheets 'old', 'new'; choose one with --sheet" in quick(*files).error
    quick(*files, "--sheet", "old", "new").matches(expected)


def test_a_workbooks_numbers_keep_their_value_beside_numbers_typed_as_text(quick, shops):
    rows = pd.DataFrame({"size": [1500, 1400], "staff": [7, 8], "growth": [1.125, 0.5]})
    rows.assign(growth=[1.125, "0,5"]).to_excel("rows.xlsx", index=False)
    expected = ps.Explainer(shops[0], shops[1][6:][FEATURES], kind="marginal")(rows)
    quick("--rows", "rows.xlsx").matches(expected)
    rows.assign(growth=[1.125, "#DIV/0!"]).to_excel("rows.xlsx", index=False)
    assert "row 3: column 'growth' holds '#DIV/0!'" in quick("--rows", "rows.xlsx").error


def test_a_compressed_table_reads_the_same(quick, expected):
    Path("train.csv.gz").write_bytes(gzip.compress(Path("train.csv").read_bytes()))
    quick("--train", "train.csv.gz").matches(expected)


def test_tsv_and_parquet_read_the_same(quick, shops, expected):
    shops[1][6:].to_csv("train.TSV", sep="\t", index=False)
    shops[1][:6].set_index("shop").to_parquet("rows.parquet")
    run = quick("--train", "train.TSV", "--rows", "rows.parquet", "--index", "shop")
    run.matches(expected)
    assert run.values["row"][0] == "000"


def test_other_files_are_refused_by_name(quick):
    Path("rows.parquet").write_text("a,b")
    assert "rows.parquet is not a Parquet table" in quick("--rows", "rows.parquet").error
    Path("rows.xlsx").write_text("a,b")
    assert "not an Excel workbook" in quick("--rows", "rows.xlsx").error
    assert "Save it as .xlsx" in quick("--rows", "rows.ods").error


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

"""A table with categories and accented names, saved in each way that spreadsheets save it."""

import csv
import io
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import probshap as ps
from probshap.cli.text_and_workbooks import read_text

WORDS = {
    "cp1252": ("Größe (m²)", "région", ["Tromsø", "São Paulo", "Île-de-France; Nord", "NA"]),
    "cp1250": ("wielkość", "město", ["Łódź", "Plzeň", "Győr, Észak", "NA"]),
    "cp1251": ("размер", "город", ["Москва", "Казань", "Нижний Новгород", "NA"]),
    "cp932": ("面積", "都市", ["東京", "大阪", "札幌", "NA"]),
}


def study(page):
    """A model's file, its table, and the result of the Python call."""
    (size, city, cities), rng = WORDS[page], np.random.default_rng(0)
    table = pd.DataFrame(
        {
            size: rng.normal(1500, 400, 44).round(2),
            city: pd.Categorical.from_codes(np.arange(44) % 4, cities),
            "branch": pd.Categorical(rng.choice(["01", "02", "10"], 44)),
            "member": rng.random(44) < 0.5,
            "rate": np.where(rng.random(44) < 0.1, np.nan, rng.normal(size=44).round(3)),
        }
    )
    target = table[size] / 400 + table[city].cat.codes + table["branch"].cat.codes + table["member"]
    model = xgboost.XGBRegressor(n_estimators=6, enable_categorical=True)
    model.fit(table, target + table["rate"].fillna(2))
    return model, table, ps.Explainer(model, table[4:], kind="marginal")(table[:4])


@pytest.fixture(scope="module")
def western():
    return study("cp1252")


def as_text(table, separator=",", decimal=".", top="", quoting=csv.QUOTE_MINIMAL, change=str):
    def cell(value):
        if isinstance(value, float):
            return "" if np.isnan(value) else str(value).replace(".", decimal)
        return str(value).upper() if isinstance(value, bool) else value

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows([table.columns, *(map(cell, row) for row in table.astype(object).values)])
    return change(top + text.getvalue())


FORMS = {
    "commas": {},
    "semicolons": {"separator": ";"},
    "tabs": {"separator": "\t"},
    "bars": {"separator": "|"},
    "decimal commas": {"separator": ";", "decimal": ","},
    "decimal commas and tabs": {"separator": "\t", "decimal": ","},
    "quoted decimal commas": {"decimal": ","},
    "all quoted": {"quoting": csv.QUOTE_ALL},
    "sep line": {"separator": ";", "decimal": ",", "top": "sep=;\r\n"},
    "title": {"separator": ";", "decimal": ",", "top": "Branches, 2024\r\n\r\n"},
    "padded title": {"top": "Branches,,,,\r\n,,,,\r\n"},
    "codes without zeros": {"change": lambda text: text.replace(",01,", ",1,")},
    "translated flags": {"change": lambda t: t.replace("TRUE", "WAHR").replace("FALSE", "FALSCH")},
    "decomposed accents": {"change": lambda text: unicodedata.normalize("NFD", text)},
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]


def check(quick, study, form, encoding):
    model, table, expected = study
    model.save_model("model.json")
    for name, part in (("train.csv", table[4:]), ("rows.csv", table[:4])):
        Path(name).write_bytes(as_text(part, **FORMS[form]).encode(encoding))
    run = quick()
    run.matches(expected)
    assert "warning" not in run.err


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_the_same(quick, western, form):
    check(quick, western, form, "utf-8")


@pytest.mark.parametrize("encoding", ENCODINGS[1:])
def test_each_encoding_reads_the_same(quick, western, encoding):
    check(quick, western, "sep line", encoding)


@pytest.mark.long
@pytest.mark.parametrize("encoding", ENCODINGS[1:])
def test_forms_and_encodings_cross(quick, western, encoding):
    for form in list(FORMS)[:-1]:
        check(quick, western, form, encoding)


@pytest.mark.parametrize("page", list(WORDS)[1:])
def test_other_code_pages_read_the_same(quick, page):
    check(quick, study(page), "decimal commas", page)


def test_short_western_words_are_not_taken_for_another_alphabet(tmp_path):
    text = "size;place\n" + "1,5;Café\n2,5;à\n" * 50
    (tmp_path / "table.csv").write_text(text, "cp1252")
    assert read_text(tmp_path / "table.csv", None, "") == text


def test_a_workbook_reads_the_same(quick, western):
    model, table, expected = western
    model.save_model("model.json")
    table[4:].to_excel("train.xlsx", index=False, startrow=2)
    table[:4].astype({"branch": int}).to_excel("rows.xlsx")
    quick("--train", "train.xlsx", "--rows", "rows.xlsx").matches(expected)

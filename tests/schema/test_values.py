"""A value means the same, whichever library it comes from."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from ocgl.schema import values
from ocgl.schema.errors import Refused
from ocgl.schema.features import named_features


def row(value):
    return named_features([{"x": value}]).rows[0]


@pytest.mark.parametrize(
    "value",
    [
        None,
        np.nan,
        np.inf,
        np.float32("-inf"),
        pd.NA,
        pd.NaT,
        np.datetime64("NaT"),
        Decimal("NaN"),
        [],
        [None],
        [" "],
    ],
)
def test_every_kind_of_gap_is_left_out(value):
    assert row(value) == {}


@pytest.mark.parametrize(
    ("spellings", "record"),
    [
        ([2, 2.0, np.int8(2), np.float32(2), Decimal("2.00")], b'{"x":2}'),
        ([True, np.True_], b'{"x":true}'),
        (["a", np.str_("a")], b'{"x":"a"}'),
        ([["b", "a", "b"], {"a", "b"}, np.array(["a ", "b"]), ["a", None, "b"]], b'{"x":["a","b"]}'),
        ([[1, None], (1.0, np.inf), np.array([1, np.nan], np.float32)], b'{"x":[1.0,null]}'),
    ],
)
def test_equal_values_give_equal_bytes(spellings, record):
    assert {named_features([{"x": value}]).records[0] for value in spellings} == {record}


@pytest.mark.parametrize(
    "time",
    [
        date(2027, 1, 4),
        datetime(2027, 1, 4),
        datetime(2027, 1, 4, 1, tzinfo=timezone(timedelta(hours=1))),
        np.datetime64("2027-01-04", "ns"),
        pd.Timestamp("2027-01-04"),
    ],
)
def test_every_kind_of_date_is_one_instant_and_marks_its_feature(time):
    features = named_features([{"x": time}])
    instant = datetime(2027, 1, 4, tzinfo=UTC).timestamp()
    assert features.dates == ("x",)
    assert values.date_seconds(features.rows[0]["x"]) == values.seconds(time) == instant
    assert values.date_seconds(values.date_text(instant)) == instant


@pytest.mark.parametrize(
    "value", [[1.5, "a"], [[1]], [True], {"a": 1}, b"a", timedelta(1), np.timedelta64(1, "s")]
)
def test_a_value_of_no_type_is_refused_by_its_name(value):
    with pytest.raises(Refused, match="The feature 'x'"):
        row(value)


def test_an_id_that_has_lost_digits_and_a_list_of_labels_are_refused():
    with pytest.raises(Refused, match="lost its last digits"):
        values.id_text(4.873214862074862e18)
    with pytest.raises(Refused, match="a node has only one"):
        values.label(["games", "x11"])


@pytest.mark.parametrize(
    "names",
    [("x_1_11", "x_11_1"), ("lag_1", "lag_-1"), ("C", "C++"), ("_", "-"), ("a", values.text_key("a"))],
)
def test_names_that_differ_in_meaning_have_different_keys(names):
    assert len(set(map(values.name_key, names))) == 2


def test_normalising_keeps_the_letters_of_other_scripts():
    for text in ("น้ำ", "（中文）", "m²", "می\u200cخواهم"):
        assert values.normalized(text) == text

"""Times and durations that could mean two things."""

import json

import pytest

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event, read_event
from ocgl.schema.graph_schema import GraphSchema, admit
from ocgl.schema.requests import parse
from ocgl.schema.settings import Settings, seconds

AGING = GraphSchema(Settings(retention="180d"))


def as_json(times):
    return parse("nodes", json.dumps({"nodes": [{"id": i, "time": t} for i, t in enumerate(times)]}).encode())


def as_binary(times):
    return read_event(Event("nodes", list(map(str, range(len(times)))), times=times).to_bytes())


@pytest.mark.parametrize("event", [as_json, as_binary])
@pytest.mark.parametrize("earlier", [[], [1_700_000_000], [None, 5]])
@pytest.mark.parametrize(
    ("schema", "time", "reading"),
    [
        (GraphSchema(), 20270104, "YYYYMMDD"),
        (GraphSchema(), 202701041230, "time of day"),
        (GraphSchema(), 20270104123059, "time of day"),
        (GraphSchema(), 1_799_000_000_000, "milliseconds"),
        (GraphSchema(), 1_799_000_000_000_000, "microseconds"),
        (AGING, 2027, "a year"),
        (AGING, 202701, "a month"),
        (AGING, 46_391.5, "spreadsheet"),
    ],
)
def test_a_time_that_looks_like_something_else_is_refused(event, earlier, schema, time, reading):
    schema = admit(schema, event(earlier))
    with pytest.raises(Refused, match=f"Node '1': the time {time} is ambiguous.*{reading}.*RFC 3339"):
        admit(schema, event([1_700_000_000, time]))


def test_years_and_day_numbers_pass_where_nothing_ages():
    assert admit(GraphSchema(), as_json([2019, 2020, 46_391])).timescale == "steps"


def test_times_that_count_from_zero_pass_through_every_such_number():
    schema = admit(AGING, as_json(list(range(3_000))))
    for time in (2027, 46_391, 202701, 20270104):
        assert admit(schema, as_json([time])) is schema


@pytest.mark.parametrize("changes", [{"retention": "6m"}, {"default_label": {"label": "ok", "after": "6m"}}])
def test_m_is_refused_and_keeps_its_meaning_where_it_is_stored(changes):
    with pytest.raises(Refused, match="'6m' is ambiguous; write '6min' for minutes, or '180d' for months"):
        Settings().changed(changes)
    stored = GraphSchema.from_bytes(json.dumps({"settings": changes})).settings
    assert stored.changed({"seed": 1}).model_dump(include=set(changes)) == changes
    assert seconds("6m") == seconds(Settings().changed({"retention": "6min"}).retention) == 360


@pytest.mark.parametrize("hours", [(0, 24), (8, 18)])
def test_seconds_that_are_spread_over_a_first_day_are_no_day_numbers(hours):
    times = list(range(3_600 * hours[0], 3_600 * hours[1], 1_001))
    assert admit(AGING, as_json(times)).timescale == "steps"
    with pytest.raises(Refused, match="ambiguous"):  # in a graph of real times
        admit(admit(AGING, as_json([1_700_000_000])), as_json(times))


@pytest.mark.parametrize("strays", [[], [0] * 30, [73_050] * 30, [62_828, 62_829, 62_830]])
def test_day_numbers_are_refused_among_placeholders_and_typing_errors(strays):
    with pytest.raises(Refused, match="spreadsheet"):
        admit(AGING, as_json([*range(36_526, 46_391, 200), *strays]))


def test_first_times_that_stay_ambiguous_are_refused_with_a_cure_that_works():
    morning = as_json([30_000, 31_000, 40_000])
    with pytest.raises(Refused, match="begin with a request whose only time is 0"):
        admit(AGING, morning)
    assert admit(admit(AGING, as_json([0])), morning).timescale == "steps"

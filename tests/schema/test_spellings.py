"""A write is brought to the spellings that its graph already has."""

from datetime import date

import orjson
import pytest

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event, read_event
from ocgl.schema.features import named_features
from ocgl.schema.graph_schema import GraphSchema, admit, resolved
from ocgl.schema.requests import parse
from ocgl.schema.values import text_key

COMPOSED, DECOMPOSED = "Malm\u00f6", "Malmo\u0308"
DAY, SECONDS = date(2025, 1, 3), 1_735_862_400


class Graph:
    """Resolves and admits writes as the API does, and returns them as a worker reads them from the log."""

    def __init__(self, *rows, **more):
        self.schema = GraphSchema()
        self.store(*rows, **more)

    def log(self, event):
        event = resolved(self.schema, event)
        self.schema = GraphSchema.from_bytes(admit(self.schema, event).to_bytes())
        return Event.from_bytes(event.to_bytes())

    def post(self, op, **body):
        return self.log(parse(op, orjson.dumps(body)))

    def store(self, *rows, texts=(), merge=False):
        features = named_features(rows, merge, texts=texts)
        event = Event("nodes", list(map(str, range(len(rows)))), features, args={"merge": merge})
        return self.log(read_event(event.to_bytes())).features.rows


@pytest.mark.parametrize(
    ("first", "later", "stored"),
    [
        ("7", [102, 102.0, "102", "102.0", " 102\u00a0"], "102"),
        ("x", [COMPOSED, DECOMPOSED, COMPOSED + "\u00a0", "\ufeff" + DECOMPOSED], COMPOSED),
        (["x"], [[102], "102", 102, ["102.0", 102]], ["102"]),
        (DAY, [DAY, "2025-01-03", "2025-01-03T01:00:00+01:00", "2025-01-03 00:00", SECONDS], SECONDS),
        (SECONDS, [DAY, "2025-01-03T00:00:00Z"], SECONDS),
    ],
)
def test_the_spellings_of_one_value_are_stored_alike(first, later, stored):
    graph = Graph({"x": first})
    types = graph.schema.layout.names
    assert [graph.store({"x": value})[0] for value in later] == [{"x": stored}] * len(later)
    assert graph.schema.layout.names == types
    assert Graph().store(*({"x": value} for value in [first, *later]))[1:] == [{"x": stored}] * len(later)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (SECONDS * 1_000, "milliseconds"),
        (-SECONDS * 1_000, "milliseconds"),
        (SECONDS * 10**9, "nanoseconds"),
        (45_691, "day number"),
        (20_091, "day number"),
        (20250103, "YYYYMMDD"),
        ("03/01/2025", "not an ISO 8601 date"),
    ],
)
def test_a_value_that_would_be_misread_as_a_date_is_refused(value, cause):
    graph = Graph({"born": DAY})
    assert graph.schema.layout.names == {"born": "date"}
    with pytest.raises(Refused, match=f"'born' holds dates, and .*{cause}"):
        graph.store({"born": value})


@pytest.mark.parametrize(
    ("first", "later"), [("a", 1.5), ("a", True), (1, "a"), (["a"], [1.5]), ([1.5], ["a"])]
)
def test_a_value_of_another_type_is_refused(first, later):
    with pytest.raises(Refused, match=r"the feature 'x' is a .* in this graph"):
        Graph({"x": first}).store({"x": later})


def test_a_name_in_another_spelling_is_the_same_feature():
    graph = Graph({"Order Amount": 1, DECOMPOSED: 1})
    for name in ("order_amount", "orderAmount", "ORDER\u00a0AMOUNT ", "order-amount"):
        assert graph.store({name: 2, "malm\u00f6": 3}) == [{COMPOSED: 3, "Order Amount": 2}]
    assert graph.store({"order_amount": None}, merge=True) == [{"Order Amount": None}]
    assert Graph().store({"A b": 1}, {"a_b": 2}) == [{"A b": 1}, {"A b": 2}]


@pytest.mark.parametrize("earlier", [{}, {"x": 0}, {"X": 0}, {"x_": 0}])
def test_two_spellings_in_one_node_lose_no_value(earlier):
    assert sorted(Graph(earlier).store({"x": 1, "X": 2, "x ": 3})[0].values()) == [1, 2, 3]


def test_a_string_under_the_name_of_a_text_is_that_text():
    graph = Graph({}, texts=[{"Title": "A red chair"}])
    assert graph.store({"title": " A desk"}) == [{text_key("Title"): " A desk"}]
    assert graph.store({"title": "a"}, texts=[{"title": "b"}]) == [{text_key("Title"): "b", "title": "a"}]


def test_a_blank_string_is_missing():
    graph = Graph({"amount": 1, "city": "Lund"})
    assert graph.store({"amount": "", "city": "\u00a0", "new": " "}) == [{}]
    assert graph.store({"city": ""}, merge=True) == [{"city": None}]


def test_a_link_type_in_another_spelling_is_the_same_type():
    graph = Graph()
    graph.post("edges", edges=[[1, 2, "Card ID"]])
    assert graph.post("nodes", nodes=[{"id": 1, "links": {"card_id": 3}}]).link_types == ["Card ID"]
    assert graph.post("delete", edges=[[1, 2, "card id"]]).link_types == ["Card ID"]


@pytest.mark.parametrize("stored", [[], [COMPOSED], [DECOMPOSED]])
def test_a_label_goes_to_its_class_in_whichever_form_that_was_stored(stored):
    graph = Graph()
    graph.schema = GraphSchema(classes=frozenset(stored))
    name = next(iter(stored), COMPOSED)
    labels = [{"id": 1, "label": label} for label in (COMPOSED, DECOMPOSED, DECOMPOSED + "\u00a0")]
    assert graph.post("labels", labels=labels).labels == [name] * 3
    assert graph.post("classes", rename={DECOMPOSED + " ": "a\u00a0b"}).args == {"rename": {name: "a b"}}


def test_resolving_leaves_the_sent_event_as_it_was():
    event = parse("nodes", b'{"nodes": [{"id": 1, "features": {"Store": 102}}]}')
    assert resolved(Graph({"store": "7"}).schema, event).features.rows == [{"store": "102"}]
    assert event.features.rows == [{"Store": 102}]
    assert resolved(Graph({"Store": 7}).schema, event) is event


@pytest.mark.parametrize(("first", "cause"), [(SECONDS * 1_000, "milliseconds"), (45_691, "day number")])
def test_a_date_is_refused_for_numbers_that_are_not_seconds(first, cause):
    for later in (DAY, "2025-01-03"):
        with pytest.raises(Refused, match=f"'seen' holds numbers that are not Unix seconds.*{cause}"):
            Graph({"seen": first}).store({"seen": later})
    with pytest.raises(Refused, match=cause):
        Graph({"seen": first}, {"seen": DAY})


def test_a_graph_of_format_1_keeps_its_categories_as_they_are_sent_and_takes_dates():
    stored = GraphSchema.from_bytes(
        '{"layout": {"spelling": "named", "names": {"x": "category", "t": "number"}}}'
    )
    replayed = admit(
        GraphSchema(), Event("nodes", ["a"], named_features([{"x": "a ", "t": SECONDS}]), format=1)
    )
    for schema in (stored, replayed):
        graph = Graph()
        graph.schema = schema
        for category in (DECOMPOSED, "SE  ", "1.0", ""):
            assert graph.store({"x": category, "new": 1}) == [{"new": 1, "x": category}]
        assert graph.store({"x": 102, "t": DAY}) == [{"t": SECONDS, "x": "102"}]

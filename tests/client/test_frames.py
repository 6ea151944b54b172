"""pandas, polars and Arrow tables in the verbs."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ocgl.client import Refused
from ocgl.local import LocalGraph

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
LIBRARIES = {
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "lazy polars": lambda table: pl.from_arrow(table).lazy(),
    "arrow": lambda table: table,
    "arrow batch": lambda table: table.to_batches()[0],
}
ORDERS = {
    "id": ["a", "b"],
    "label": ["fraud", None],
    "time": [NOON, NOON],
    "label_time": [datetime(2024, 3, 1), None],
    "amount": [2.5, float("inf")],
    "share": pa.array([0.1, None], pa.float32()),
    "gift": [True, None],
    "kind": ["debit", "credit"],
    "born": [date(1970, 1, 2), None],
    "tags": [["b", "a"], []],
    "embedding": pa.array([[0.1, 2.0], None], pa.list_(pa.float32())),
    "address": [{"city": "Lund"}, None],
    "note": ["At the back door", None],
    "card": [9, None],
    "rater": [["u", "v"], None],
}
AS_JSON = [
    {
        "id": "a",
        "label": "fraud",
        "time": "2024-01-01T12:00:00Z",
        "label_time": "2024-03-01T00:00:00Z",
        "features": {
            "amount": 2.5,
            "share": 0.1,
            "gift": True,
            "kind": "debit",
            "born": date(1970, 1, 2),
            "tags": ["a", "b"],
            "embedding": [0.1, 2],
            "address.city": "Lund",
        },
        "text": {"note": "At the back door"},
        "links": {"card": "card:9", "rater": ["user:u", "user:v"]},
    },
    {"id": "b", "time": "2024-01-01T12:00:00Z", "features": {"kind": "credit"}},
]


@pytest.fixture(params=LIBRARIES)
def frame(request):
    """Makes a table of one library from a dict of columns."""
    return lambda columns: LIBRARIES[request.param](pa.table(columns))


@pytest.fixture
def local():
    return LocalGraph(device="cpu")


def stored(graph):
    return {node["id"]: node | {"prediction": None} for node in graph.page()["nodes"]}


def two_classes():
    """A frame in which swapping the two columns swaps the classes."""
    labels = np.arange(200) % 2
    values = np.random.default_rng(0).normal(size=(200, 2)) + 8 * np.eye(2)[labels]
    return pd.DataFrame(values, columns=["amount", "age"]), labels


def predicted(reply):
    return [each["label"] for each in reply["predictions"]]


def test_a_frame_stores_what_the_same_json_stores(frame, local):
    local.add(frame(ORDERS), links={"card": "card", "rater": "user"}, text="note")
    expected = LocalGraph(device="cpu")
    expected.add(AS_JSON)
    assert stored(local) == stored(expected)
    node, types = local.node("a"), local.status()["features"]
    assert (node["text"], node["label_time"]) == ({"note": "At the back door"}, 1_709_251_200)
    assert (node["features"]["born"], node["features"]["embedding"]) == (86_400, [0.1, 2])
    assert [types[name] for name in ("born", "tags", "embedding")] == ["date", "tags", "vector"]
    assert local.status()["links"] == {"card": 1, "rater": 2}


def test_every_verb_takes_a_frame(frame, local):
    local.add(["a", "b", "c"], frame({"x": [0, 9, 8], "card": [1, 2, 2]}), links=["card"])
    local.label(frame({"id": ["a", "b", "c"], "label": ["ok", "fraud", None], "label_time": [NOON] * 3}))
    assert (local.node("b")["label"], local.node("b")["label_time"]) == ("fraud", NOON.timestamp())
    assert predicted(local.predict(frame({"id": ["c"]}))) == ["fraud"]
    assert predicted(local.what_if(frame({"id": ["d"], "x": [9], "card": [2]}), links="card")) == ["fraud"]
    local.link(frame({"from": ["a", "a"], "to": ["b", "c"], "type": ["knows", None]}))
    assert (local.status()["edges"], local.status()["links"]) == (5, {"card": 3, "knows": 1})
    local.delete(frame({"id": ["c"]}), edges=frame({"from": ["a"], "to": ["b"], "type": ["knows"]}))
    assert (sorted(local.ids()), local.status()["edges"]) == (["a", "b", "card:1", "card:2"], 2)


@pytest.mark.parametrize("series", [pd.Series, pl.Series, pa.array, lambda cells: pa.chunked_array([cells])])
def test_a_column_of_any_library_gives_ids_labels_and_times(series, local):
    local.add(series([1, 2]), labels=series(["ok", "ok"]), times=series([NOON, NOON]))
    local.label(series([1, 2]), series(["fraud", None]))
    assert [(node["label"], node["time"]) for node in stored(local).values()] == [
        ("fraud", NOON.timestamp()),
        ("ok", NOON.timestamp()),
    ]
    with pytest.raises(Refused, match="for a mask"):
        local.delete(series([True, False]))


def test_columns_named_kind_text_and_links_are_features(frame, local):
    local.add(frame({"id": ["a"], "kind": ["k"], "text": ["t"], "links": [3]}))
    assert local.node("a")["features"] == {"kind": "k", "text": "t", "links": 3}


def test_a_frame_of_features_is_read_by_name(local):
    features, labels = two_classes()
    local.add(range(200), features, labels=labels)
    assert predicted(local.what_if(["a", "b"], features[["age", "amount"]][:2])) == [0, 1]
    assert predicted(local.what_if({"id": "a", "features": {"age": 8, "amount": 0}})) == [1]


def test_a_graph_of_vectors_still_takes_frames_and_keeps_their_first_order(local):
    features, labels = two_classes()
    local.add(range(100), features[:100].to_numpy(), labels=labels[:100])
    assert "holds vectors" in local.add(iter(range(100, 200)), features[100:], labels=labels[100:])["warning"]
    assert local.node(100)["features"] == pytest.approx(features.iloc[100].tolist())
    assert predicted(local.what_if(["a", "b"], features[["age", "amount"]][:2])) == [0, 1]
    with pytest.raises(Refused, match="vectors of 2 values"):
        local.add(["a"], features[["age"]][:1])


def test_a_frame_with_numbered_columns_is_a_matrix(local):
    local.add(["a"], pd.DataFrame([[1.0, 2.0]])[[1, 0]])
    assert local.node("a")["features"] == [1, 2]


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"id": ["a", "b"], "store": pd.Categorical([102, None])}),
        pd.DataFrame({"id": ["a", "b"], "store": pd.Categorical([102.0, None], ordered=True)}),
        pa.table({"id": ["a", "b"], "store": pa.array([102, None]).dictionary_encode()}),
    ],
)
def test_integer_codes_are_categories_unless_the_graph_holds_them_as_numbers(table, local):
    local.add(table)
    assert (local.node("a")["features"], local.status()["features"]) == (
        {"store": "102"},
        {"store": "category"},
    )
    older = LocalGraph(device="cpu")
    older.add({"id": "z", "features": {"store": 7}})
    older.add(table)
    assert older.node("a")["features"] == {"store": 102}


def test_a_date_is_taken_by_a_graph_that_holds_that_feature_as_seconds(local):
    local.add({"id": "z", "features": {"born": 1_700_000_000}})
    local.add(pd.DataFrame({"id": ["a"], "born": [NOON]}))
    assert local.node("a")["features"] == {"born": NOON.timestamp()}


def test_one_row_of_a_frame_is_one_node(local):
    orders = pd.DataFrame({"id": ["order-1"], "amount": [3], "country": ["SE"], "label": ["ok"]})
    for row in (orders.iloc[0], orders.set_index("id").iloc[0]):
        local.add(row)
        assert (local.ids(), local.node("order-1")["features"]) == (
            ["order-1"],
            {"amount": 3, "country": "SE"},
        )
        assert predicted(local.predict(row)) == ["ok"]
        local.delete(row)
        local.label(row)
        assert local.ids("ok") == local.ids() == ["order-1"]
    with pytest.raises(Refused, match=r"frame.iloc\[\[0\]\]"):
        local.add(orders.drop(columns="id").iloc[0])
    local.add(pd.Series({"x": "order-2"}, name="order_id"))
    assert local.ids() == ["order-1", "order-2"]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Kolkata"])
def test_a_time_is_the_same_instant_in_any_unit_and_zone(frame, unit, zone, local):
    times = pa.array([NOON, None], pa.timestamp(unit, zone))
    table = frame({"id": ["a", "b"], "label": ["ok", "ok"], "placed": times, "checked": times, "seen": times})
    local.add(table, times="placed", label_times="checked")
    node = local.node("a")
    assert [node["time"], node["label_time"], *node["features"].values()] == [NOON.timestamp()] * 3


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"id": [4.873214862074862e18]}, {}, "lost its last digits"),
        ({"id": pa.array([2.0**24], pa.float32())}, {}, "lost digits"),
        ({"id": ["a"], "card": [4.873214862074862e18]}, {"links": ["card"]}, "'card'.* lost its last digits"),
        ({"id": ["a"], "neighbors": [[4.873214862074862e18]]}, {}, "lost its last digits"),
        ({"id": ["a"], "label": [["games", "x11"]]}, {}, "a node has only one"),
        ({"id": ["a"], "card": [1]}, {"links": ["crad"]}, "'crad', which the frame doesn't have"),
        ({"id": ["a"], "note": ["x"]}, {"text": {"note": ["y"]}}, "names its columns"),
        ({"id": ["a"], "note": ["x"]}, {"text": "note", "features": [[1.0]]}, "not with a matrix"),
        ({"id": ["a"], "wait": [timedelta(days=1)]}, {}, "convert or drop the column 'wait'"),
        ({"x": [1]}, {}, "needs a column named id"),
    ],
)
def test_a_bad_frame_is_refused_and_nothing_is_stored(frame, columns, options, words, local):
    with pytest.raises(Refused, match=words):
        local.add(frame(columns), **options)
    assert local.ids() == []


def test_a_repeated_column_is_refused(local):
    for table in (pd.DataFrame([[1, 2, 3]], columns=["id", "x", "x"]), pa.table([[1]] * 3, ["id", "x", "x"])):
        with pytest.raises(Refused, match="two columns 'x'"):
            local.add(table)


def test_arrows_nanoseconds_are_read_without_pandas():
    program = """
import sys
class WithoutPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ImportError(name)
sys.meta_path.insert(0, WithoutPandas())
import pyarrow as pa
from ocgl.client.inputs import node_event
times = pa.array([1_700_000_000_500_000_001, None], pa.timestamp("ns", "Asia/Kolkata"))
event = node_event(pa.table({"id": [1, 2], "time": times}), label_times=times)
print(event.times, event.label_times)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "[1700000000.5, None] [1700000000.5, None]\n"


def test_the_client_imports_no_frame_library_until_a_frame_comes():
    program = (
        "import sys; from ocgl.client.inputs import node_event; import ocgl.client;"
        "node_event([{'id': 1, 'features': {'x': 1}}], links={'card': ['c']}, edges=[(1, 2, 'knows')]);"
        "print(sys.modules.keys() & {'narwhals', 'pandas', 'polars', 'pyarrow', 'torch'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_a_link_column_is_refused_as_a_feature(frame, local):
    local.add(frame({"id": ["a"], "card": ["c1"], "x": [1]}), links=["card"])
    for verb in (local.add, local.what_if):
        with pytest.raises(Refused, match="'Card' is a type of link in this graph; name it in links="):
            verb(frame({"id": ["b"], "Card": ["c1"], "x": [1]}))
    assert local.status()["features"] == {"x": "number"}


def test_a_column_of_iso_dates_holds_dates_as_in_a_file(local):
    local.add({"id": "first", "features": {"known": "2024-01-05"}})
    days = ["2024-01-05", "2024-01-06T12:00:00Z"]
    columns = {"day": days, "mixed": [days[0], "soon"], "declared": pd.Categorical(days), "known": days}
    local.add(pd.DataFrame({"id": ["a", "b"], **columns}))
    assert local.status()["features"] == dict.fromkeys(columns, "category") | {"day": "date"}
    assert local.node("a")["features"] == dict.fromkeys(columns, days[0]) | {"day": 1_704_412_800}

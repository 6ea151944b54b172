from datetime import date

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from torch_geometric.data import Data

from ocgl.client import Refused
from ocgl.client.inputs import label_event, node_event
from ocgl.client.splitting import split
from ocgl.schema import limits
from ocgl.schema.event import read_event
from ocgl.schema.features import spelled
from ocgl.schema.values import text_key

MATRIX = np.array([[0, 1.5, 0], [2, 0, 0], [0, 0, 3]], np.float32)


def edges_of(event):
    names = [*event.ids, *event.others]
    return sorted((names[a], names[b]) for a, b in event.edges.tolist())


def typed_edges_of(event):
    names, types = [*event.ids, *event.others], event.edge_types.tolist() or [-1] * len(event.edges)
    return sorted(
        (names[a], names[b], event.link_types[number] if number >= 0 else "")
        for (a, b), number in zip(event.edges.tolist(), types, strict=True)
    )


def test_every_kind_of_matrix_gives_the_same_records():
    nodes = [{"id": place, "features": row} for place, row in enumerate(MATRIX)]
    expected = node_event(nodes).features.records
    for matrix in (
        MATRIX.tolist(),
        MATRIX.T.copy().T,
        sparse.coo_array(MATRIX),
        torch.tensor(MATRIX),
    ):
        assert node_event(np.arange(3), matrix).features.records == expected


def test_a_frame_keeps_whole_numbers_gaps_and_times():
    frame = pd.DataFrame(
        {
            "id": [1234567890123456789, 2],
            "label": [1, None],
            "time": pd.to_datetime(["2024-01-01", None]),
            "amount": [None, 2.5],
            "items": pd.array([3, None], "Int64"),
            "country": pd.Categorical(["SE", None]),
            "born": pd.to_datetime(["1970-01-02", None]),
            "neighbors": [np.array(["card"]), None],
        }
    )
    event = node_event(frame)
    assert event.ids == ["1234567890123456789", "2"]
    assert (event.labels, event.times) == ([1, None], [1_704_067_200, None])
    assert type(event.labels[0]) is int
    records = [spelled(record, "named", 0) for record in event.features.records]
    assert records == [{"born": "1970-01-02T00:00:00+00:00", "country": "SE", "items": 3}, {"amount": 2.5}]
    assert event.features.dates == ("born",)
    assert edges_of(event) == [("1234567890123456789", "card")]


def test_numpy_times_and_an_adjacency_matrix_keep_their_meaning():
    times = np.array(["1970-01-02", "NaT"], "datetime64[ns]")
    event = node_event([2, 1], times=times, edges=sparse.csr_array(([1], ([1], [0])), (3, 3)))
    assert (event.times, edges_of(event)) == ([86_400, None], [("1", "0")])


def test_a_pyg_graph_keeps_its_test_labels_to_itself():
    edges, mask = torch.tensor([[0, 1], [1, 2]]), torch.tensor([True, False, True])
    event = node_event(Data(torch.tensor(MATRIX), edges, y=torch.tensor([4, 5, -1]), train_mask=mask))
    assert (event.ids, event.labels) == (["0", "1", "2"], [4, None, None])
    assert edges_of(event) == [("0", "1"), ("1", "2")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((pd.DataFrame({"x": [1]}),), "needs a column named id"),
        (([1, 2], MATRIX), "2 ids and 3 rows"),
        (([1], [["a"]]), "matrix of numbers"),
        (([1.5],), "An id must be"),
        ((np.array([True, False]),), "for a mask, pass the ids"),
        ((["a", "b"], None, None, None, sparse.eye_array(2)), "links the ids 0 to 1, and 'a' is none"),
        (([1, 2], None, None, 5), "2 ids and 1 times"),
        (([1, None],), "position 1 is missing"),
        (([1], None, [0.5]), "A label must be"),
        (([1], None, None, None, np.zeros((2, 3), int)), "pairs of ids"),
        (({"id": 1, "features": {"x": object()}},), "object is not a number"),
        (([1], None, None, None, [(1, 2, 0.5)]), "leave weights out"),
        (
            ([1], None, None, None, [(1, 2, f"type-{number}") for number in range(200)]),
            "at most 32 link types",
        ),
        (([4.873214862074862e18],), "lost its last digits"),
        (([1], None, [["games", "x11"]]), "a node has only one"),
    ],
)
def test_bad_input_names_its_cause(arguments, words):
    with pytest.raises(Refused, match=words):
        node_event(*arguments)


def test_links_in_dicts_in_columns_and_as_triples_add_up():
    nodes = [{"id": "a", "links": {"shop": "s"}, "neighbors": ["n"]}, {"id": "b"}]
    links = {"device": [["d", "e"], None], "card": [None, 7.0]}
    event = node_event(nodes, edges=[("b", "a", "shop"), ("x", "y"), ("b", "z", "new")], links=links)
    assert typed_edges_of(event) == [
        ("a", "d", "device"),
        ("a", "e", "device"),
        ("a", "n", ""),
        ("a", "s", "shop"),
        ("b", "7", "card"),
        ("b", "a", "shop"),
        ("b", "z", "new"),
        ("x", "y", ""),
    ]


@pytest.mark.parametrize("devices", [["d", "e"], [["d", "e"]]])
def test_a_single_node_takes_a_list_of_links_as_its_own(devices):
    assert typed_edges_of(node_event("a", links={"device": devices})) == [
        ("a", "d", "device"),
        ("a", "e", "device"),
    ]


def test_long_texts_are_split_by_their_bytes_and_dates_stay_marked():
    nodes = [{"id": number, "features": {"born": date(2000, 1, 1)}} for number in range(40)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "BODY_BYTES", 100_000)
        bodies = [part.to_bytes() for part in split(node_event(nodes, text={"note": ["字" * 5_000] * 40}))]
    parts = list(map(read_event, bodies))
    assert max(map(len, bodies)) <= 100_000
    assert [row[text_key("note")] for part in parts for row in part.features.rows] == ["字" * 5_000] * 40
    assert {part.features.dates for part in parts} == {("born",)}


def test_split_labels_keep_their_times_and_their_source():
    count = limits.NODES + 2
    labels = pd.Series([None, *["ok"] * (count - 1)])
    parts = [
        read_event(part.to_bytes())
        for part in split(label_event(range(count), labels, range(count), "audit"))
    ]
    assert [part.args for part in parts] == [{"source": "audit"}] * 2
    assert [
        (node, time) for part in parts for node, time in zip(part.ids, part.label_times, strict=True)
    ] == [(str(number), number) for number in range(1, count)]


@settings(deadline=None, max_examples=60)
@given(
    st.integers(0, 40),
    st.integers(1, 200),
    st.lists(
        st.tuples(st.integers(0, 50), st.integers(0, 50), st.sampled_from([None, "a", "b", "c"])), max_size=80
    ),
)
def test_the_parts_fit_the_limits_and_add_up(count, width, edges):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"NODES": 7, "EDGES": 5, "BODY_BYTES": 6_000}.items():
            patch.setattr(limits, name, value)
        whole = node_event(
            range(count), np.ones((count, width)), range(count), None, edges, label_times=range(count)
        )
        bodies = [part.to_bytes() for part in split(whole)]
        parts = list(map(read_event, bodies))
    assert max(map(len, bodies)) <= 6_000
    assert [(node, label) for part in parts for node, label in zip(part.ids, part.labels, strict=True)] == [
        (str(n), n) for n in range(count)
    ]
    assert [time for part in parts for time in part.label_times] == list(range(count))
    assert sorted(edge for part in parts for edge in typed_edges_of(part)) == sorted(
        (str(a), str(b), name or "") for a, b, name in edges
    )
    assert all({*part.link_types} == {name for *_, name in typed_edges_of(part)} - {""} for part in parts)
    arrived = set()
    for part in parts:
        arrived.update(part.ids)
        if part.op == "nodes":
            assert all(end in arrived or int(end) >= count for edge in edges_of(part) for end in edge)

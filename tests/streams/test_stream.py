"""Data sets, and the order, split and batches in which a `Stream` replays them."""

from dataclasses import replace

import numpy as np
import pytest

from ocgl.schema.errors import Refused
from ocgl.schema.event import read_event
from ocgl.streams.datasets.loading import load
from ocgl.streams.stream import TRAIN, Stream
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.table import Table
from ocgl.streams.tables.to_dataset import table_dataset

DATA = load("synthetic:nodes=600,classes=5,features=8")


@pytest.mark.parametrize("order", ["class", "time", "random"])
def test_each_node_comes_once_with_its_edges_to_earlier_nodes(order):
    stream, arrived, edges, labels = Stream(DATA, order, seed=3), [], [], {}
    for batch in stream.batches(37):
        event = read_event(batch.event.to_bytes())
        arrived += event.ids
        assert set(event.others) <= set(arrived)
        assert (stream.task[batch.nodes] == batch.task).all()
        names = np.array([*event.ids, *event.others], int)
        edges += np.sort(names[event.edges]).tolist()
        labels |= {
            int(node): label
            for node, label in zip(event.ids, event.labels, strict=False)
            if label is not None
        }
    assert sorted(map(int, arrived)) == list(range(600))
    assert sorted(edges) == sorted(np.sort(DATA.edges).tolist())
    assert labels == {node: DATA.labels[node] for node in stream.nodes(TRAIN)}
    assert np.bincount(stream.split) == pytest.approx([360, 120, 120], abs=3)


def test_class_order_has_two_classes_a_task_and_follows_the_seed():
    assert [set(DATA.labels[task]) for task in Stream(DATA).tasks] == [{0, 1}, {2, 3}, {4}]
    assert (Stream(DATA, seed=1).order == Stream(DATA, seed=1).order).all()
    assert (Stream(DATA, seed=1).split != Stream(DATA, seed=2).split).any()


def test_delayed_labels_come_that_many_nodes_later():
    delays = []
    for place, batch in enumerate(Stream(DATA, "time").batches(1, label_delay=50)):
        assert not batch.event.labels
        delays += [place - int(node) for node in batch.late.ids] if batch.late else []
    assert set(delays) == {50}


def test_a_history_shows_nothing_before_it_was_known(tmp_path):
    (path := tmp_path / "history.csv").write_text(
        "id,t,card,label,known\nd,40,2,ok,41\na,10,1,fraud,35\nb,20,2,ok,\nc,30,1,ok,30\ne,50,2,,\n"
    )
    table = Table(str(path), TableOptions(time_column="t", label_time_column="known", link=["card"]))
    table.check()
    batches = list(Stream(table_dataset(table), "time").batches(10))
    assert [(batch.event.ids, batch.event.times, batch.late and batch.late.ids) for batch in batches] == [
        (["a"], [10], None),
        (["b"], [20], None),
        (["c"], [30], ["a", "c"]),
        (["d"], [40], ["b", "d"]),
        (["e"], [50], None),
    ]
    assert not any(batch.event.labels for batch in batches)
    # The time at which "b" was sent is only a guess, so it isn't given as the label's time.
    assert [batch.late.label_times for batch in batches if batch.late] == [[35, 30], [None, 41]]


@pytest.mark.parametrize("delay", [0, 7, 48, 300])
def test_a_label_is_never_early_and_waits_for_its_batch_at_most_a_tenth_of_its_delay(delay):
    times = np.arange(len(DATA), dtype=float)
    data = replace(DATA, edges=DATA.edges[:0], times=times, label_times=times + delay, history=True)
    *batches, _ = Stream(data, "time").batches(50)  # all the remaining labels follow the last one
    waits = [batch.nodes[-1] - int(node) for batch in batches if batch.late for node in batch.late.ids]
    assert len(waits) == batches[-1].nodes[-1] + 1 - delay
    assert (min(waits), max(waits)) == (delay, delay + delay // 10)


@pytest.mark.parametrize("order", ["class", "time", "random"])
def test_each_link_comes_once_with_its_type_and_direction_and_never_before_its_ends(order):
    rng = np.random.default_rng(0)
    links = np.unique(rng.integers([600, 605, 3], size=(2_000, 3), dtype=np.int32), axis=0)
    data = replace(DATA, links=links, link_types=["paid", "rated", "owns"], hubs=5)
    arrived, sent = set(map(str, range(600, 605))), []
    for batch in Stream(data, order).batches(37):
        event = read_event(batch.event.to_bytes())
        arrived |= set(event.ids)
        assert set(event.others) <= arrived
        ends = np.array([*event.ids, *event.others], int)[event.edges].tolist()
        for pair, index in zip(ends, event.edge_types, strict=True):
            sent.append((*sorted(pair), "") if index < 0 else (*pair, event.link_types[index]))
    untyped = [(*pair, "") for pair in np.sort(DATA.edges).tolist()]
    typed = [(source, target, data.link_types[index]) for source, target, index in links.tolist()]
    assert sorted(sent) == sorted(untyped + typed)


def test_in_a_history_neighbours_and_nodes_with_a_common_neighbour_never_share_a_batch():
    for batch in Stream(replace(DATA, history=True), "time").batches(50):
        others = [batch.event.others[place - len(batch.nodes)] for place in batch.event.edges[:, 1]]
        assert len({*others, *batch.event.ids}) == len(others) + len(batch.nodes)


def test_an_npz_file_loses_its_loops_and_repeats(tmp_path):
    adjacency = {
        "adj_data": [1] * 4,
        "adj_indices": [0, 1, 0, 2],
        "adj_indptr": [0, 2, 4, 4],
        "adj_shape": [3, 3],
    }
    np.savez(path := tmp_path / "graph.npz", **adjacency, attr_matrix=np.eye(3), labels=[1, 5, -1])
    data = load(str(path))
    assert (data.edges.tolist(), data.labels.tolist()) == ([[1, 0], [2, 1]], [0, 1, -1])
    with pytest.raises(Refused, match="has no times"):
        Stream(data, "time")
    np.savez(path, **adjacency, attr_matrix=np.eye(2), labels=[1, 5, -1])
    with pytest.raises(Refused, match="one row for each node"):
        load(str(path))


@pytest.mark.parametrize("name", ["synthetic:nodes=0", "synthetic:size=5", "missing.npz", "corra"])
def test_a_wrong_name_is_refused(name):
    with pytest.raises(Refused):
        load(name)


def test_the_entities_of_a_history_keep_their_kind_and_get_no_default_label(tmp_path):
    (path := tmp_path / "history.csv").write_text("id,t,is,label\na,1,card,\nb,2,,\nc,3,,fraud\n")
    table = Table(str(path), TableOptions(time_column="t", kind_column="is"))
    table.check()
    events = [batch.event for batch in Stream(table_dataset(table, "ok"), "time").batches(1)]
    assert [event.kinds for event in events] == [["card"], [None], [None]]
    assert [list(event.labels) for event in events] == [[], ["ok"], ["fraud"]]

"""Typed, directed links: what is stored, what learners see, and what leaves no trace."""

import time

import numpy as np
import orjson
import pytest
import safetensors.numpy

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.requests import parse
from ocgl.schema.settings import Settings


def write(engine, op, at=None, **body):
    return engine.write(parse(op, orjson.dumps(body)), at)


def node(engine, name):
    return engine.read(Event("node", [name]))


def status(engine):
    return engine.read(Event("status"))


def restored(engine):
    return snapshot.imported(Engine(), snapshot.exported(engine))


def seen(engine):
    """Return every edge as the view offers it from each of its ends."""
    view, found = engine.models.serving().view, set()
    nodes = np.array([*engine.graph.numbers.values(), -1])
    for number, name in enumerate(view.link_types):
        for incoming in (False, True):
            sample = view.links(nodes, number, 100, incoming)
            assert (view.link_counts(nodes, number, incoming) == (sample >= 0).sum(1)).all()
            for row, column in np.argwhere(sample >= 0):
                found.add((view.id(nodes[row]), view.id(sample[row, column]), name, incoming))
    return found


def test_random_changes_leave_the_links_that_a_set_holds():
    rng, engine, edges = np.random.default_rng(0), Engine(Settings()), set()
    saved, since = {}, -1
    for step in range(400):
        batch = [(*rng.choice(list("abcde"), 2).tolist(), rng.choice(["x", "y", None])) for _ in range(3)]
        sent = [edge if edge[2] else edge[:2] for edge in batch]
        if rng.random() < 0.5:
            write(engine, "edges", edges=sent)
            edges |= {(a, b, kind) for a, b, kind in batch if a != b}
            edges |= {(b, a, None) for a, b, kind in edges if not kind}
        else:
            gone = ["a"] * (step % 7 == 0)
            write(engine, "delete", edges=sent, nodes=gone)
            pairs = [{a, b} for a, b, kind in batch if not kind]
            edges = {
                e for e in edges - {e for e in batch if e[2]} if {*e[:2]} not in pairs and not {*e} & {*gone}
            }
        saved |= run_to_end(snapshot.save(engine, since))
        since = engine.offset
        if step % 10 == 0:
            engine = Engine()
            run_to_end(snapshot.load(engine, saved))
        assert seen(engine) == {(a, b, k, False) for a, b, k in edges} | {
            (b, a, k, True) for a, b, k in edges
        }
        kinds = [kind for _, _, kind in edges if kind]
        assert status(engine)["links"] == {kind: kinds.count(kind) for kind in kinds}
        assert status(engine)["edges"] == len({frozenset(edge[:2]) for edge in edges})
        assert engine.state.schema().link_types == set(kinds)


def orders(typed):
    rng = np.random.default_rng(0)
    for number in range(300):
        label = number % 2
        card, shop = f"card:{2 * rng.integers(20) + label}", f"shop:{rng.integers(5)}"
        edges = {"links": {"card": card, "shop": shop}} if typed else {"neighbors": [card, shop]}
        yield {"id": number, "features": (rng.normal(size=3) + label).tolist(), "label": label, **edges}


def test_types_change_no_prediction():
    replies = []
    for typed in (False, True):
        engine, sent = Engine(Settings()), list(orders(typed))
        replies.append([write(engine, "nodes", 0, nodes=sent[i : i + 20]) for i in range(0, 300, 20)])
    assert replies[0] == replies[1]


def test_a_neighbor_counts_as_the_one_type_of_link_that_points_at_it():
    engine = Engine(Settings())
    write(engine, "edges", edges=[["o", "card", "card"], ["o", "user", "rater"], ["p", "user", "rated"]])
    write(engine, "nodes", nodes=[{"id": "new", "neighbors": ["card", "user", "o", "unseen"]}])
    assert node(engine, "new")["links"] == {"card": ["card"]}
    assert sorted(node(engine, "new")["neighbors"]) == ["card", "o", "unseen", "user"]
    assert node(engine, "card")["links"] == {}


def test_a_what_if_is_scored_as_the_write_is_and_leaves_no_trace():
    engine = Engine(Settings())
    write(engine, "nodes", nodes=list(orders(True)))
    write(engine, "edges", edges=[[0, 1]])
    nodes = [
        {
            "id": "new",
            "features": [0, 1, 0],
            "links": {"card": "card:3", "gift": "x"},
            "neighbors": ["shop:1"],
        },
        {"id": 0, "links": {"card": 1, "shop": "shop:9"}},
    ]
    before = run_to_end(snapshot.save(engine)), seen(engine)
    supposed = engine.read(parse("predict", orjson.dumps({"nodes": nodes})))["predictions"]
    assert (run_to_end(snapshot.save(engine)), seen(engine)) == before
    assert supposed[0] == pytest.approx(write(engine, "nodes", nodes=nodes)["predictions"][0], abs=0.02)


def test_expiry_takes_the_links_and_the_name_of_their_type():
    engine, now = Engine(Settings()), time.time()
    write(engine, "nodes", nodes=[{"id": "old", "time": now - 1e6, "links": {"secret": "card"}}])
    write(engine, "nodes", nodes=[{"id": number} for number in range(20)])
    engine.write(Event("settings", args={"settings": {"retention": "1d"}}))
    assert (status(engine)["nodes"], status(engine)["links"]) == (20, {})
    assert b"secret" not in b"".join(run_to_end(snapshot.save(engine)).values())


def test_pages_reach_every_neighbor_of_a_hub_while_it_changes():
    engine, count = Engine(Settings()), 200_000
    ids = [*map(str, range(count)), "hub"]
    edges = np.column_stack([np.arange(count), np.full(count, count)]).astype(np.int32)
    engine.write(
        Event("edges", others=ids, edges=edges, link_types=["of"], edge_types=np.zeros(count, np.int8))
    )
    assert status(restored(engine))["links"] == {"of": count}

    def page(cursor, limit):
        args = {"linked_to": "hub", "ids_only": True, "cursor": int(cursor), "limit": limit}
        reply = engine.read(Event("page", args=args))
        return [one["id"] for one in reply["nodes"]], reply["cursor"]

    _, ranks = next(engine.graph.edges.neighbors_from(engine.graph.numbers["hub"], 0, count))
    shared = ranks[1:][np.diff(ranks) == 0][0]
    assert len(page(shared, 1)[0]) == 2 and int(page(shared, 1)[1]) > shared
    listed, cursor = [], "0"
    while cursor:
        found, cursor = page(cursor, 9_000)
        listed += found
        write(engine, "delete", nodes=found[:3])
    assert sorted(listed) == sorted(ids[:-1])
    assert page(9_999_999_999, 5) == ([], None)


def test_pages_can_leave_out_labelled_nodes_and_entities():
    engine = Engine(Settings())
    nodes = [{"id": "a", "label": "x", "links": {"card": "c"}}, {"id": "b", "neighbors": ["c"]}]
    write(engine, "nodes", nodes=[*nodes, {"id": "shop", "kind": "shop"}])

    def ids(**args):
        return sorted(one["id"] for one in engine.read(Event("page", args=args))["nodes"])

    assert ids(unlabelled=True) == ["b", "c", "shop"]
    assert ids(entities=False) == ids(linked_to="c") == ["a", "b"]
    assert ids(linked_to="c", unlabelled=True) == ["b"]
    with pytest.raises(Refused, match="no node"):
        ids(linked_to="nobody")


@pytest.mark.parametrize("row", [(0, 9, 1), (0, 2, 1), (0, 1, 5), (0, -1, 1)])
def test_a_checkpoint_with_a_damaged_link_is_refused(row):
    engine = Engine(Settings())
    write(engine, "edges", edges=[["a", "b", "x"], ["b", "c"]])
    parts = run_to_end(snapshot.save(engine))
    block = safetensors.numpy.load(parts["nodes/0"]) | {"links": np.array([row], np.int32)}
    with pytest.raises(ValueError):
        run_to_end(snapshot.load(Engine(), parts | {"nodes/0": safetensors.numpy.save(block)}))

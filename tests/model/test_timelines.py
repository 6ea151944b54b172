"""The index of who linked to each node when is a function of what the graph holds."""

import numpy as np
import pytest

from ocgl.local import LocalGraph
from ocgl.model.engine.slices import run_to_end
from ocgl.model.graph.timelines import STREAM, Timelines, class_at, member_at, stretch

RELATIONS = 6  # the untyped edges, and two directions of two types


def listed(timeline, node, relation):
    first, end = stretch(timeline, node, relation)
    return [(member_at(timeline, node, i), class_at(timeline, node, i)) for i in range(first, end)]


def expected(graph, timelines, node, relation):
    """Return a node's two timelines, from the graph's own columns and links."""
    nodes = np.array(list(graph.numbers.values()))
    members = nodes[~graph.entities(nodes) | (graph.learned_label[nodes] >= 0)]
    if node == STREAM:
        members = members[: None if timelines.timed and not relation else 0]
    else:
        ends = graph.links.sampled(members, relation >> 1, bool(relation & 1), 100, graph.key)
        members = members[(ends == node).any(1) & (relation != 1)]
    labelled = members[graph.learned_label[members] >= 0]
    members = members[np.lexsort((graph.key[members], timelines.times_of(members)))]
    labelled = labelled[np.lexsort((graph.key[labelled], timelines.label_times_of(labelled)))]
    return [(each, 0) for each in members], [(each, graph.learned_label[each]) for each in labelled]


def change_something(client, rng):
    ids = [f"n{n}" for n in rng.choice(40, rng.integers(1, 6), replace=False)]
    card = f"card:{rng.integers(3)}"
    match rng.integers(7):
        case 0 | 1:
            links = {"card": card, "after": f"n{rng.integers(40)}"}
            client.add([{"id": each, "time": int(rng.integers(20)), "links": links} for each in ids])
        case 2:
            client.label(
                ids,
                rng.choice(["a", "b", None], len(ids)).tolist(),
                times=rng.integers(30, size=len(ids)).tolist(),
            )
        case 3:
            client.link([(ids[0], card), (ids[-1], "n0")])
        case 4:
            client.delete(ids[:1], edges=[(ids[-1], card)])
        case 5:
            client.what_if(
                [{"id": ids[0], "time": 3, "links": {"card": card}}, {"id": "new", "neighbors": ids}]
            )
        case 6:
            client.label([card], [rng.choice(["a", None])])


@pytest.mark.parametrize("timed", [True, False])
def test_the_timelines_follow_any_changes_to_the_graph(timed):
    client, rng = LocalGraph(device="cpu", learner="slda"), np.random.default_rng(0)
    graph = client._engine.graph
    timelines, entries = Timelines(graph, 100, timed), 0
    for step in range(240):
        change_something(client, rng)
        if rng.random() < 0.7:
            run_to_end(timelines.update())
        if step % 20 == 19:
            rebuilt = Timelines(graph, 100, timed)
            for index in (timelines, rebuilt):
                run_to_end(index.update())
                for node in [STREAM, *graph.numbers.values()]:
                    for relation in range(RELATIONS):
                        found = listed(index.arrivals, node, relation), listed(index.labels, node, relation)
                        assert found == expected(graph, index, node, relation)
                        entries += len(found[1])
    assert entries > 300

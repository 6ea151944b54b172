"""A node that seems meant to have a link, and doesn't get it, is stored with a warning."""

import pytest

from ocgl.local import LocalGraph

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def graph():
    graph = LocalGraph(device="cpu", learner="closed-form")
    graph.add(
        [
            {"id": label, "features": {"value": 1}, "links": {"seller": "seller:v4"}, "label": label}
            for label in ("ok", "fraud")
        ]
    )
    return graph


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"links": {"seller": "v4"}}, "links to 'v4', which lacks the history of 'seller:v4'"),
        ({"features": {"seller": "v4"}}, "has 'seller' as a feature"),
    ],
)
def test_each_node_that_misses_its_link_gets_a_warning(graph, fields, said):
    for node in "ab":
        assert f"Node '{node}' {said}" in graph.add({"id": node} | fields)["warning"]


def test_a_node_that_has_its_link_gets_none(graph):
    for node in (
        {"id": "a", "features": {"seller": "v4"}, "links": {"seller": "seller:v4"}},
        {"id": "a", "features": {"seller": "v5"}},
        {"id": "b", "links": {"seller": "unknown"}},
        {"id": "c", "neighbors": ["v4"]},
    ):
        assert "warning" not in graph.add(node)

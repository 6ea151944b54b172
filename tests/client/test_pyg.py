"""PyTorch Geometric's graphs as the nodes of `add`."""

import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData, TemporalData
from torch_geometric.transforms import ToSparseTensor, ToUndirected

from ocgl.client import Refused
from ocgl.client.inputs import node_event
from ocgl.local import LocalGraph

pytestmark = pytest.mark.filterwarnings("error:These attributes")


def links_of(event):
    names, types = [*event.ids, *event.others], [event.link_types[number] for number in event.edge_types]
    return sorted(
        (names[a], name, names[b]) for (a, b), name in zip(event.edges.tolist(), types, strict=True)
    )


@pytest.fixture
def papers():
    data = HeteroData()
    data["paper"].x = torch.tensor([[0.1, 1.0], [1.0, 0.1], [0.9, 0.0]])
    data["paper"].y = torch.tensor([0, 1, 1])
    data["paper"].train_mask = torch.tensor([True, True, False])
    data["paper"].time = torch.tensor([1, 2, 3])
    data["author"].x = torch.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    data["venue"].num_nodes = 1
    data["author", "writes", "paper"].edge_index = torch.tensor([[0, 1], [0, 2]])
    data["paper", "in", "venue"].edge_index = torch.tensor([[1], [0]])
    return data


LINKS = [("author:0", "writes", "paper:0"), ("author:1", "writes", "paper:2"), ("paper:1", "in", "venue:0")]


def test_node_types_become_kinds_and_keep_their_widths(papers):
    graph = LocalGraph(device="cpu")
    graph.add(papers)
    assert {node["id"]: (node["kind"], node["label"]) for node in graph.page()["nodes"]} == {
        "author:0": ("author", None),
        "author:1": ("author", None),
        "venue:0": ("venue", None),
        "paper:0": (None, 0),
        "paper:1": (None, 1),
        "paper:2": (None, None),
    }
    assert graph.node("author:1")["features"] == {"author": [4, 5, 6]}
    assert (graph.node("paper:0")["features"], graph.node("paper:2")["time"]) == ({"paper": [0.1, 1]}, 3)
    assert graph.status()["links"] == {"writes": 2, "in": 1}


@pytest.mark.parametrize("transform", [lambda data: data, ToUndirected(), ToSparseTensor()])
def test_each_link_is_sent_once_in_its_direction(papers, transform):
    assert links_of(node_event(transform(papers))) == LINKS


def test_a_sample_keeps_its_numbers_and_the_links_that_it_has_only_in_reverse(papers):
    papers["author"].n_id = torch.tensor([70, 80])
    papers["paper", "rev_writes", "author"].edge_index = torch.tensor([[1], [0]])
    assert [link for link in links_of(node_event(papers)) if link[1] == "writes"] == [
        ("author:70", "writes", "paper:0"),
        ("author:70", "writes", "paper:1"),
        ("author:80", "writes", "paper:2"),
    ]


def test_relations_that_share_a_name_are_told_apart_and_their_mirrors_dropped(papers):
    for source, relation, target in papers.edge_types:
        ends = papers[source, relation, target].edge_index
        del papers[source, relation, target]
        papers[source, "to", target].edge_index, papers[target, "to", source].edge_index = ends, ends.flip(0)
    assert [name for _, name, _ in links_of(node_event(papers))] == [
        *["author_to_paper"] * 2,
        "paper_to_venue",
    ]


def test_a_transposed_adjacency_matrix_and_times_are_read():
    data = Data(torch.eye(3), torch.tensor([[0, 1], [1, 2]]), time=torch.tensor([5, 6, 7]))
    event = node_event(ToSparseTensor()(data))
    names = [*event.ids, *event.others]
    assert [(names[a], names[b]) for a, b in event.edges] == [("0", "1"), ("1", "2")]
    assert event.times == [5, 6, 7]


def test_a_batch_is_one_graph(papers):
    assert len(node_event(Batch.from_data_list([papers, papers])).edges) == 6
    assert len(node_event(Batch.from_data_list([Data(torch.eye(2))] * 2)).ids) == 4


def test_what_is_left_out_is_said(papers):
    data = Data(torch.eye(3), torch.tensor([[0], [1]]), edge_attr=torch.ones(1, 2), time=torch.tensor([5]))
    with pytest.warns(UserWarning, match="not sent: edge_attr, time"):
        assert node_event(data).times == ()
    papers["writes"].edge_weight, papers["paper"].pos = torch.ones(2), torch.ones(3, 2)
    with pytest.warns(UserWarning, match="not sent: paper.pos, writes.edge_weight"):
        node_event(papers)


def test_what_has_no_reading_is_refused_with_the_cure(papers):
    papers["author"].y = torch.tensor([0, 1])
    events = TemporalData(src=torch.tensor([0]), dst=torch.tensor([1]), t=torch.tensor([5]))
    for data, words in [
        (papers, "delete it from all but one"),
        (events, "make a frame with a row for each event"),
        (Data(torch.eye(3), y=torch.ones(3, 2)), "takes one label"),
    ]:
        with pytest.raises(Refused, match=words):
            node_event(data)

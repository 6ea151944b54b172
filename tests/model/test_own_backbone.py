"""A user's PyTorch Geometric model as the backbone of the gradient learners."""

import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.nn.functional import dropout

from ocgl.client import Refused
from ocgl.local import LocalGraph
from ocgl.model.learners import checked_options
from ocgl.model.learners.gradient.backbones import Network
from ocgl.model.learners.gradient.pyg_model import OUTPUTS, PygBackbone, PygModel
from ocgl.schema.settings import Settings

METHODS = ["bare", "er", "agem", "ewc", "lwf", "mas", "twp", "sea-er"]
EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/backbones.md").read_text(), re.S
)
NODES = 120
KINDS = np.append(np.arange(NODES // 2) % 2, np.arange(NODES // 2) % 3)  # the third class comes late
FEATURES = np.eye(6)[KINDS] + np.random.default_rng(0).normal(0, 0.2, (NODES, 6))
# Each node is linked to up to two earlier ones of its class, so that no node has over 4 neighbours.
EDGES = [
    (int(node), int(earlier))
    for members in (np.flatnonzero(kind == KINDS) for kind in range(3))
    for place, node in enumerate(members)
    for earlier in members[:place][-3:][:2]
]


@pytest.fixture(autouse=True)
def temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # PyG leaves one for each kind of layer


class Deep(nn.Module):
    """Has lazy inputs, three layers, batch normalisation, dropout, a frozen weight, an unused layer and a cache."""

    def __init__(self, hidden_channels, num_classes=2):
        super().__init__()
        self.first, self.norm = pyg.SAGEConv((-1, -1), hidden_channels), nn.BatchNorm1d(hidden_channels)
        self.second = pyg.GATConv(-1, hidden_channels)
        self.third = pyg.GCNConv(-1, num_classes, cached=True)
        self.frozen, self.unused = nn.Parameter(torch.rand(1) + 1, False), pyg.Linear(-1, 3)
        self.unused.bias.data.fill_(torch.nan)  # as the memory that a lazy layer leaves unset may be

    def forward(self, data):
        x = dropout(self.norm(self.first(data.x, data.edge_index)).relu(), 0.2, self.training)
        x = self.second(x * self.frozen, data.edge_index).relu()
        return self.third(x, data.edge_index).log_softmax(1)


class ByHand(nn.Module):
    """Passes messages without any of PyG's layers."""

    def __init__(self, nfeat, nclass):
        super().__init__()
        self.linear = nn.Linear(nfeat, nclass)

    def forward(self, x, edge_index):
        x = self.linear(x)
        return x.index_add(0, edge_index[1], x[edge_index[0]])


def ending_in(last):
    class Net(ByHand):
        def forward(self, x, edge_index):
            return last(super().forward(x, edge_index))

    return Net


def propagated(a, b):
    return pyg.Sequential("x, edges", [(nn.Linear(a, b), "x -> x"), (pyg.APPNP(10, 0.1), "x, edges -> x")])


def new(learner, backbone, **options):
    options = {"backbone": backbone, "hidden": 16, "step_size": 20} | options
    return LocalGraph(device="cpu", learner=learner, options=options)


def teach(graph, start=0, end=NODES):
    edges = [pair for pair in EDGES if start <= pair[0] < end]
    graph.add(range(start, end), FEATURES[start:end], labels=KINDS[start:end], edges=edges)
    assert graph.status()["error"] is None
    return graph


def probabilities(graph, nodes=range(NODES)):
    return graph._engine.probabilities(graph._engine.graph.find([str(node) for node in nodes]))


def learner_of(graph):
    model = graph._engine.models.serving()
    return model.learner, model.view


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_a_new_class_and_resumes_exactly(method, tmp_path):
    options = {"passes": 4} | ({"update_every": 2} if method in ("lwf", "ewc", "mas", "twp") else {})
    graph, resumed = teach(teach(new(method, Deep, **options), 0, 1), 1, 60), new(method, Deep)
    graph.save(tmp_path / "half.ocgl")
    resumed.restore(tmp_path / "half.ocgl")
    for each in (graph, resumed):
        torch.rand(1)  # the process's own random numbers play no part
        teach(each, 60)
    np.testing.assert_array_equal(probabilities(resumed), probabilities(graph))
    assert (probabilities(graph).argmax(1) == KINDS).mean() > 0.9


def test_only_updates_move_the_running_statistics_and_the_users_random_numbers_are_left_alone():
    for method in ("lwf", "twp", "sea-er"):
        graph = teach(new(method, Deep, passes=2))
        probabilities(graph)
        learner, view = learner_of(graph)
        assert learner.network.layers[0].model.norm.num_batches_tracked == 2 * NODES // 20
    before = torch.get_rng_state()
    with learner.network.mode(training=True):
        learner.update(view, np.arange(5))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("backbone", "hops", "reads_degrees"),
    [
        (pyg.GraphSAGE, 3, False),
        (pyg.GIN, 3, False),
        (pyg.GCN, 3, True),
        (partial(pyg.GAT, num_layers=2, heads=2), 2, False),
        (partial(pyg.GraphSAGE, num_layers=2, norm="graph_norm"), 2, False),
        (Deep, 3, False),
        (ByHand, 1, False),
        (nn.Linear, 0, False),
        (propagated, 4, True),
    ],
)
def test_the_depth_is_measured(backbone, hops, reads_degrees):
    for seed in range(3):
        model = PygModel(PygBackbone("net", backbone), inputs=6, hidden=16, layers=3, seed=seed)
        assert (model.width, model.hops, model.reads_degrees) == (OUTPUTS, hops, reads_degrees)


@pytest.mark.parametrize("backbone", [pyg.GCN, pyg.GraphSAGE, pyg.GIN, pyg.GAT, Deep, ByHand, nn.Linear])
def test_a_node_gets_what_it_would_on_the_whole_graph_whatever_its_batch(backbone):
    graph = teach(new("twp", backbone, scale=False))
    network = learner_of(graph)[0].network
    edges = torch.tensor(EDGES).T
    with torch.no_grad():
        rows = network.layers[0](torch.tensor(FEATURES).float(), torch.cat([edges, edges.flip(0)], 1))
        expected = network.layers[1](rows - rows.mean(1, keepdim=True)).softmax(1)
    for nodes in ([50], [50, 56, 62], range(NODES)):
        np.testing.assert_allclose(probabilities(graph, nodes), expected[list(nodes)], atol=1e-5)


@pytest.mark.parametrize(("kind", "backbone"), [("gcn", pyg.GCN), ("gat", pyg.GAT)])
def test_twps_attention_is_that_of_the_built_in_layer_with_the_same_weights(kind, backbone):
    learner, view = learner_of(teach(new("twp", backbone), 0, 20))
    first = learner.network.layers[0].model.convs[0]
    first.bias.data.zero_()
    twin = Network(kind, 6, 16, 1, 16, seed=0)
    name = "map." if kind == "gat" else "lin."
    twin.layers[0].load_state_dict({key.replace("lin.", name): w for key, w in first.state_dict().items()})
    batch = learner.sample(view, np.array([4, 9, 15]))
    own, expected = (network.attention(batch.x, batch.blocks) for network in (learner.network, twin))
    torch.testing.assert_close(own.sort(0).values, expected.sort(0).values)
    gradient = dict(zip(learner.network.weights(), learner.derivative(own.norm()), strict=True))
    assert gradient["layers.0.model.convs.0.lin.weight"].any()


def test_a_final_log_softmax_changes_nothing():
    plain, logged = (teach(new("er", net)) for net in (ByHand, ending_in(lambda x: x.log_softmax(1))))
    np.testing.assert_allclose(probabilities(logged), probabilities(plain), atol=1e-3)


def test_each_class_reads_one_output_of_the_model_and_further_classes_share_them():
    graph = teach(teach(new("er", partial(ByHand, nclass=3), passes=5, lr=0.05), 0, 60), 60)
    assert learner_of(graph)[0].weights[-2].tolist() == np.eye(3).tolist()
    others = np.arange(200) % 5
    graph.add(range(NODES, NODES + 200), np.eye(6)[others], labels=others)
    np.testing.assert_allclose(learner_of(graph)[0].weights[-2].detach().norm(dim=1), np.ones(5), rtol=1e-6)
    assert probabilities(graph, range(NODES, NODES + 5)).argmax(1).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("backbone", "cause"),
    [
        (ByHand(6, 3), "already built; give its class"),
        (lambda in_channels, out_channels, heads: None, "needs the argument 'heads'"),
        (lambda a, b: None, "gives a NoneType"),
        (lambda a, b: ByHand(a, b).requires_grad_(False), "no weights to train"),
        (
            partial(pyg.GAT, heads=3),
            r"can't be built with \(in_channels=13, hidden_channels=16, num_layers=2, ",
        ),
        (lambda: ByHand(1433, 7), "must take its input's width as an argument"),
        (ending_in(lambda x: (x, x)), "one tensor with a row for each node, but gave a tuple"),
        (ending_in(lambda x: x.mean(0, keepdim=True)), r"but gave \[1, 128\]"),
        (ending_in(lambda x: x[:, :1]), "two or more finite numbers"),
        (ending_in(dropout), "training=self.training"),
        (ending_in(lambda x: x.softmax(1)), "leave out its softmax"),
        ("resnet", "no backbone 'resnet'; use one of gcn, sage"),
        (["gcn"], "no backbone"),
    ],
)
def test_a_model_that_cannot_work_is_refused_at_once_with_the_cause(backbone, cause):
    with pytest.raises(Refused, match=cause):
        new("er", backbone)


def test_the_docs_model_runs_from_a_file_locally_and_in_a_service_only_once_installed(tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(EXAMPLES[0])
    reference = f"{tmp_path}/net.py:Net"
    assert (probabilities(teach(new("er", reference, passes=3))).argmax(1) == KINDS).mean() > 0.9
    for name in (reference, "Net"):
        with pytest.raises(Refused, match="no backbone"):
            checked_options(Settings(learner="er", options={"backbone": name}))
    (package := tmp_path / "net-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: net\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[ocgl.backbones]\nNet = net:Net\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert checked_options(Settings(learner="er", options={"backbone": "Net"})) == {"backbone": "Net"}


def test_the_docs_example_changes_from_one_of_pygs_models_to_another():
    exec(EXAMPLES[1], names := {})
    assert teach(names["graph"]).status()["settings"]["options"]["backbone"] == "GAT"

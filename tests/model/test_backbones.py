"""The layers match PyTorch Geometric's, can be resized, and train in the same way in whatever order a GPU adds."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array, random_array
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from ocgl.model.engine.engine import Engine
from ocgl.model.learners.gradient.backbones import Network
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.sparse import SparseMatrix
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.loading import load
from ocgl.streams.stream import Stream

BACKBONES = ["gcn", "sage", "gat", "mlp"]


@pytest.fixture
def graph():
    links = random_array((30, 30), density=0.06, rng=0).toarray() > 0
    links = (links | links.T) & ~np.eye(30, dtype=bool)
    features = random_array((30, 12), density=0.4, rng=1, dtype=np.float32).tocsr()
    return csr_array(links), features


def pyg_twin(layer, backbone, before, after):
    weights = {name.replace("map.", "lin."): value for name, value in layer.state_dict().items()}
    if backbone == "gat":
        twin = GATConv(before, after // layer.heads, layer.heads)
    else:
        twin = {"gcn": GCNConv, "sage": SAGEConv}[backbone](before, after)
    twin.load_state_dict(weights)
    return twin


@pytest.mark.parametrize("backbone", BACKBONES[:3])
@pytest.mark.parametrize("sparse", [False, True])
def test_outputs_and_gradients_are_those_of_pyg(graph, backbone, sparse, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # for what the twins leave behind
    adjacency, features = graph
    network = Network(backbone, 12, 16, 2, 3, seed=0)
    first, last = pyg_twin(network.layers[0], backbone, 12, 16), pyg_twin(network.layers[1], backbone, 16, 3)
    x, edges = torch.from_numpy(features.toarray()), torch.from_numpy(np.stack(adjacency.nonzero())).long()
    expected = last(first(x, edges).relu(), edges)
    output = network(SparseMatrix.of(features) if sparse else x, [Block.whole(adjacency)] * 2)
    torch.testing.assert_close(output, expected)

    output.square().sum().backward()
    expected.square().sum().backward()
    for name, parameter in network.layers[0].named_parameters():
        twin = first.get_parameter(name.replace("map.", "lin."))
        torch.testing.assert_close(parameter.grad, twin.grad, atol=1e-4, rtol=1e-4)


def test_building_a_network_leaves_no_temporary_file(tmp_path):
    """In a new process, since PyG writes one only for the first layer of each kind."""
    script = f"from {Network.__module__} import *; [Network(name, 4, 4, 2, 2, 0) for name in LAYERS]"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-P", "-c", script], env=environment, check=True)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_sampled_neighbour_stands_for_those_left_out():
    # Node 0 has degree 3 and one sampled neighbour, of degree 8.
    block = Block(np.array([0, 1]), np.array([1]), np.array([3, 8]))
    torch.testing.assert_close(block.symmetric @ torch.eye(2), torch.tensor([[1 / 4, 3 / (2 * 3)]]))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_resizing_keeps_the_outputs_of_the_units_that_stay(graph, backbone):
    adjacency, features = graph
    network = Network(backbone, 12, 8, 3, 2, seed=0)
    inputs = SparseMatrix.of(features), [Block.whole(adjacency)] * 3
    before = network(*inputs)
    network.resize(np.arange(2), 3)
    torch.testing.assert_close(network(*inputs), torch.cat([before, torch.zeros(30, 3)], 1))
    network.resize(np.array([1, 4]), 0)
    assert network(*inputs).shape == (30, 2)
    if backbone != "gat":  # its attention reads every unit
        torch.testing.assert_close(network(*inputs)[:, 0], before[:, 1])


class ShuffledSums(TorchDispatchMode):
    """Makes torch's scattering sums add their terms in a random order, as a GPU's atomic additions do."""

    def __init__(self, seed):
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__.strip("_")
        if name in ("scatter_add", "scatter_reduce", "index_add", "index_reduce"):
            result, axis, index, terms, *rest = args
            order = torch.randperm(terms.shape[axis], generator=self.generator)
            index = index.index_select(axis if index.dim() > 1 else 0, order)
            args = result, axis, index, terms.index_select(axis, order), *rest
        elif name in ("index_put", "index_put_impl") and args[3:4] == (True,):
            result, (index, *others), terms, *rest = args
            if index is not None and index.dtype != torch.bool:  # a mask names no place twice
                order = torch.randperm(len(index), generator=self.generator)
                args = result, [index[order], *others], terms[order], *rest
        return function(*args, **kwargs or {})


def test_the_shuffle_changes_the_gradients_of_pygs_own_attention(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    adjacency, features = graph
    layer, edges = GATConv(12, 16), torch.from_numpy(np.stack(adjacency.nonzero())).long()

    def gradient(seed):
        with ShuffledSums(seed):
            loss = layer(torch.from_numpy(features.toarray()), edges).square().sum()
            return torch.autograd.grad(loss, layer.lin.weight)[0]

    assert not torch.equal(gradient(0), gradient(1))


@pytest.mark.parametrize(
    ("learner", "backbone"),
    [("twp", backbone) for backbone in BACKBONES]
    + [(learner, "gat") for learner in ("er", "agem", "ewc", "mas", "lwf", "sea-er")],
)
def test_training_does_not_depend_on_the_order_in_which_a_gpu_adds(learner, backbone):
    stream = Stream(load("synthetic:nodes=120,features=8,classes=3"), "random")

    def trained(seed):
        engine = Engine(Settings(learner=learner, options={"backbone": backbone, "hidden": 8}))
        with ShuffledSums(seed):
            for batch in stream.batches(40):
                engine.write(batch.event)
        return engine.models.serving().learner.state_dict()

    first = trained(0)
    assert first["steps"] == len(stream.tasks)  # each is one batch
    torch.testing.assert_close(trained(1), first, rtol=0, atol=0)

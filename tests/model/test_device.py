"""The GPU's path: on a simulated GPU always, and on a real one where there is one."""

import gc
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ocgl.model.device import cuda_graphs, mirror
from ocgl.model.device.choice import cache_budget, choose_device
from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.model.learners.closed_form import on_device, votes
from ocgl.model.learners.closed_form.hop_views import hop_views, hop_views_on_device
from ocgl.model.transfer import upload
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import Stream
from tests.model import test_conformance as conformance
from tests.model import test_harmless_change as harmless_change
from tests.model.simulated_gpu import AWAY, simulated_gpu

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
widths = pytest.mark.parametrize("width", [16, 300])


@pytest.fixture
def gpu():
    with simulated_gpu() as simulated:
        yield simulated


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return torch.device("cuda") if request.param == "cuda" else request.getfixturevalue("gpu") and AWAY


def events(width, nodes=600, classes=4, size=60):
    return [batch.event for batch in Stream(synthetic(nodes, width, classes=classes)).batches(size)]


def fed(device, history, cache_bytes=2**30, **options):
    engine = Engine(Settings(options=options), device, cache_bytes=cache_bytes)
    for event in history:
        engine.write(event)
    assert engine.models.failure is None
    return engine


def moved(engine, device):
    return snapshot.imported(Engine(device=device), snapshot.exported(engine))


def answers(engine, count=40):
    return engine.probabilities(engine.graph.find(sorted(engine.graph.numbers)[:count]))


def recordings(engine):
    return engine.models.current.learner.reader.replays.recordings


def test_arrays_of_any_type_and_shape_arrive_whole(device):
    arrays = [np.arange(3) > 1, np.zeros((2, 0, 3), np.float32), np.arange(12).reshape(3, 4)[:, ::3]]
    tensors = [*map(torch.from_numpy, arrays), torch.rand(5, 1).bfloat16()]
    for given, arrived in zip(tensors, upload(device, *arrays, tensors[-1]), strict=True):
        assert arrived.device.type == device.type
        torch.testing.assert_close(arrived.cpu(), given, rtol=0, atol=0)


def random_change(rng, ids):
    def some(count):
        return rng.choice(ids, count, replace=False).tolist()

    edges = np.column_stack([rng.integers(3, size=60), rng.integers(40, size=60)]).astype(np.int32)
    features = dense_features(rng.normal(size=(8, 5)))
    return rng.choice(
        [
            Event("nodes", some(8), features, others=some(32), edges=edges),
            Event("nodes", ids[:3], others=some(37), edges=edges),  # these become hubs
            Event("what-if", some(8), features, others=some(32), edges=edges),
            Event("labels", some(20), labels=rng.choice([None, 0, 1, 2, int(rng.integers(9))], 20).tolist()),
            Event("delete", others=ids[:3] + some(37), edges=edges),
            Event("delete", some(4)),
            Event("classes", args={"rename": {"2": 1}}),
        ],
        p=[0.3, 0.15, 0.1, 0.25, 0.08, 0.08, 0.04],
    )


@pytest.mark.parametrize(("first", "second", "cache_bytes"), [(40, 2, 2**20), (1, 3, 1)])
def test_the_mirror_reads_what_the_cpu_does_after_any_change(device, monkeypatch, first, second, cache_bytes):
    monkeypatch.setattr(mirror, "_SENT_AT_ONCE", 10_000)  # so that there are backlogs
    rng, ids = np.random.default_rng(0), [str(node) for node in range(150)]
    engine = fed(device, [Event("nodes", ids[:8], dense_features(rng.normal(size=(8, 5))))], cache_bytes)
    view = engine.models.serving().view
    monkeypatch.setattr(engine.models.serving().learner, "learn", lambda *_: iter(()))
    copy = view.mirror(first, second)

    def work(nodes):
        gathered = copy.gather(nodes)
        return (*gathered[:3], copy.tallies(nodes)), gathered.lookups

    for step in range(120):
        event = Event("nodes", [f"n{n}" for n in range(1_100)]) if step == 60 else random_change(rng, ids)
        (engine.read if event.op == "what-if" else engine.write)(event)
        nodes = engine.graph.find(ids[:3] + rng.choice(ids, 12).tolist())
        nodes = nodes[nodes >= 0]
        found = [tensor.cpu() for tensor in copy.batch(nodes, [], work)[0]]
        means, featured = view.means(nodes, first, second)
        expected = means.cpu(), featured, view.log_degrees(nodes, first), view.tallies(nodes, first)
        for got, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5, rtol=1e-5)
    assert engine.graph.degrees(engine.graph.find(list(engine.graph.numbers))).max() > 40


def test_the_device_skips_the_same_new_kind_of_neighbour_as_the_cpu(device):
    nodes, labels = harmless_change.orders("vector", True, None, 0, 600)
    later, _ = harmless_change.orders("vector", True, "a shared device", 600, 40)
    history = [Event("nodes", **nodes, labels=labels.tolist()), Event("nodes", **later)]
    here = fed("cpu", history)
    assert len(here.models.current.learner.model.kinds)
    away = moved(here, device)
    devices = dense_features(np.ones((5, 6))), later["others"][-5:]
    for event in (
        None,
        Event("nodes", devices[1], devices[0]),
        Event("nodes", devices[1], kinds=["device"] * 5),
    ):
        found = []
        for engine in (here, away):
            if event:
                engine.write(event)
            found.append(engine.probabilities(engine.graph.find(later["ids"])))
        np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.parametrize("tallied", [0, 3, 5, 6])
def test_the_votes_are_the_same_in_tensors(tallied):
    rng = np.random.default_rng(0)
    tallies = (rng.random((9, 3, tallied), np.float32) * 9 - 3).clip(0)
    rest = np.array([7, 0, 2.5, 90, 1]), rng.random((9, 2), np.float32) * 4, rng.integers(2, size=(9, 3))
    twins = votes.vote_columns_on_device(*map(torch.from_numpy, (tallies, *rest)))
    for twin, original in zip(twins, votes.vote_columns(tallies, *rest), strict=True):
        np.testing.assert_allclose(twin, original, atol=1e-5)
    voters = np.arange(tallied)[::2].copy()
    twin = votes.label_view_on_device(torch.from_numpy(tallies), torch.from_numpy(voters))
    np.testing.assert_allclose(twin, votes.label_view(tallies, voters), atol=1e-6)


@pytest.mark.parametrize("stand_ins", [0, 3])
def test_the_views_are_the_same_in_tensors(stand_ins):
    random = np.random.default_rng(0).random
    hops, featured = random((9, 3, 70), np.float32) * 4 - 2, np.arange(27).reshape(9, 3) % 4
    scales, shifts, trusts = random((3, 3, 70), np.float32)
    rest = random((stand_ins, 70), np.float32), np.float32([0, 1, 1]), random((3, 3), np.float32)
    parameters = scales, shifts, trusts, *rest
    twins = hop_views_on_device(
        torch.tensor(hops), torch.tensor(featured), tuple(map(torch.tensor, parameters))
    )
    for twin, original in zip(twins, hop_views(hops, featured, parameters), strict=True):
        np.testing.assert_allclose(twin, original, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"votes": False, "refresh": 0}, {"half_life": 300}])
@widths
def test_the_default_learner_agrees_with_the_cpu_and_its_checkpoint_moves_both_ways(device, width, options):
    history = [*events(width), Event("classes", args={"rename": {"1": 0}})]
    away, here = fed(device, history, **options), fed("cpu", history, **options)
    np.testing.assert_allclose(answers(away), answers(here), atol=0.01)
    np.testing.assert_allclose(answers(moved(away, "cpu")), answers(away), atol=1e-3)
    away = moved(here, device)
    np.testing.assert_allclose(answers(away), answers(here), atol=1e-3)
    assert away.models.current.cache.rows.device.type == device.type

    query = Event("predict", ["7"], args={"explain": True})
    parts = [each.read(query)["predictions"][0]["explanation"]["parts"] for each in (away, here)]
    assert parts[0] == pytest.approx(parts[1], abs=0.01)
    for engine in (away, here):
        engine.write(Event("flush"))
    np.testing.assert_allclose(answers(away), answers(here), atol=0.01)


@pytest.mark.parametrize("kind", ["unscaled", "named", "wide", "featureless"])
def test_every_kind_of_features_agrees_with_the_cpu(device, kind):
    history = [conformance.batch(number, getattr(conformance, kind)) for number in range(6)]
    np.testing.assert_allclose(answers(fed(device, history)), answers(fed("cpu", history)), atol=0.01)


def test_a_graph_that_outgrows_the_table_of_tallies_agrees_with_the_cpu(device, monkeypatch):
    monkeypatch.setattr(mirror, "TALLIED", 4)
    history = [*events(16), Event("labels", ["1", "2", "3"], labels=["new"] * 3)]
    away = fed(device, history, cache_bytes=1)
    np.testing.assert_allclose(answers(away), answers(fed("cpu", history)), atol=0.01)


@widths
def test_a_recording_answers_as_the_model_is_now(device, monkeypatch, width):
    """A CUDA graph stays right through new labels, classes and fits, and while the tables and the cache grow."""
    monkeypatch.setattr(cuda_graphs, "USES", 1)
    engine, replayed = Engine(Settings(), device), 0
    history = events(width, 1_200, size=70)
    history[9:9] = [
        Event("labels", ["1", "2"], labels=["new"] * 2),
        Event("classes", args={"rename": {"1": 0}}),
    ]
    for event in history:
        earlier = list(recordings(engine).values())
        engine.write(event)
        on_cpu = moved(engine, "cpu")
        for count in (16, 7):
            np.testing.assert_allclose(answers(engine, count), answers(on_cpu, count), atol=2e-3)
        assert recordings(engine)
        replayed += any(recording in earlier for recording in recordings(engine).values())
    assert engine.models.failure is None
    assert replayed > 3


def test_a_recording_outlives_another_model_s(device, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "USES", 1)
    gone, kept = fed(device, events(16)), fed(device, events(300))
    answers(gone, 200)
    before = answers(kept, 200)
    del gone
    gc.collect()
    torch.cuda.empty_cache()
    assert recordings(kept)
    np.testing.assert_array_equal(answers(kept, 200), before)


def test_a_model_goes_on_when_a_recording_fails(device, monkeypatch, caplog):
    engine, mixed = fed(device, events(16)), on_device.DeviceScorer.mixed
    before = answers(engine, 3)

    def waiting(self, gates, columns):
        gates.sum().item()  # which can't be recorded
        return mixed(self, gates, columns)

    monkeypatch.setattr(on_device.DeviceScorer, "mixed", waiting)
    for count in (3, 1):
        for _ in range(cuda_graphs.USES + 1):
            np.testing.assert_allclose(answers(engine, count), before[:count], atol=1e-5)
    assert caplog.text.count("could not be recorded") == 1
    assert gc.isenabled()


def test_costly_batches_go_in_parts_and_keep_no_old_table_alive(device, monkeypatch):
    engine = fed(device, events(16))
    before, old = answers(engine, 100), weakref.ref(engine.models.current.cache.rows)
    monkeypatch.setattr(on_device, "_RECORDED", 0)
    monkeypatch.setattr(on_device, "_AT_ONCE", 5_000)
    engine.write(Event("nodes", [f"n{n}" for n in range(2_000)], dense_features(np.ones((2_000, 16)))))
    assert old() is None
    np.testing.assert_allclose(answers(engine, 100), before, atol=1e-4)


@pytest.mark.parametrize(("options", "classes"), [({}, 4), ({"votes": False}, 0), ({"half_life": 300}, 0)])
def test_the_device_holds_the_tallies_only_if_they_are_read(device, options, classes):
    model = fed(device, events(16), **options).models.serving()
    copy, _ = model.learner.reader.prepared(model.view, np.arange(1))
    assert copy.votes.shape[1] == classes


def test_the_default_cache_fits_the_gpu_and_a_given_one_stands(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=2**32))
    assert cache_budget(2**33, torch.device("cpu")) == 2**33
    assert cache_budget(2**20, torch.device("cuda")) == 2**20
    assert Engine(device="cuda").models.cache_bytes == 2**30
    assert [Engine(device="cuda", cache_bytes=given).models.cache_bytes for given in (0, 2**31)] == [0, 2**31]


@pytest.mark.parametrize("name", ["gpu", "CPU", "cuda:1"])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(Refused, match="auto, cpu or cuda"):
        choose_device(name)


@widths
def test_a_batch_is_one_transfer_in_and_one_out(gpu, width):
    *history, last = events(width, 900)
    engine = fed(AWAY, history)
    run_to_end(engine.work_ahead())
    model = engine.models.serving()
    labelled = model.view.labelled(0, 200)[0]
    answers(engine, 900)  # fills the cache
    for work in (
        lambda: engine.read(Event("predict", history[0].ids)),
        lambda: engine.read(replace(last, op="what-if", labels=())),
        lambda: engine.write(replace(last, labels=())),
        lambda: model.learner.model.add(model.view, labelled),
    ):
        gpu.reset()
        work()
        assert (gpu.transfers_in, gpu.transfers_out) == (1, 1)


@widths
def test_a_repeated_query_is_a_replay_and_a_few_launches(gpu, width):
    engine, launches = fed(AWAY, events(width)), []
    for node in range(cuda_graphs.USES + 5):
        gpu.reset()
        engine.read(Event("predict", [str(node)]))
        launches.append(gpu.launches)
    assert launches[0] > 100
    assert max(launches[-5:]) < 10

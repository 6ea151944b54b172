"""An engine as named parts of bytes, and back: tensors and JSON, never pickle."""

import logging
from collections.abc import Generator, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import orjson
import safetensors.numpy
import safetensors.torch

from ocgl.model.arrays import Ints, kernel
from ocgl.model.engine.engine import Engine, run_to_end
from ocgl.model.engine.expiry import GraphClock
from ocgl.model.graph.adjacency import LOW, SIZE, START
from ocgl.model.graph.classes import Classes
from ocgl.model.graph.graph import BLOCK, COLUMNS, Graph
from ocgl.model.graph.kinds import Kinds
from ocgl.model.quality.calibration import LiveCalibration
from ocgl.model.quality.label_shift import WINDOW, LabelShift
from ocgl.schema import archive
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import Settings

log = logging.getLogger(__name__)
_STORED_AS = {"learned_label": "taught", "label_sequence": "serial"}  # the other columns keep their names
_ROLES = ("current", "successor")
DISPENSABLE = {*_ROLES, "quality", "trend", "shape"}  # the parts that `load` can do without
_TAUGHT_AT_ONCE = 32_768  # nodes; with more, a load is faster but keeps other graphs waiting longer


def save(engine: Engine, since: int = -1) -> Generator[None, None, dict[str, bytes]]:
    """The parts that have changed after an offset. No entry may be applied meanwhile."""
    graph, models = engine.graph, engine.models
    state: dict[str, Any] = {
        "offset": engine.offset,
        "at": engine.at,
        "settings": engine.settings.model_dump(),
        "layout": asdict(engine.layout),
        "size": len(graph.ids),
        "classes": graph.classes.labels,
        "former_classes": graph.classes.former,
        "kinds": graph.kinds.names,
        "feature_counts": engine.records.feature_counts,
        "failure": models.failure,
        "labels_taught": graph.labels_taught,
        "aging": asdict(engine.aging),
        "calibration": asdict(engine.calibration),
    }
    parts = {
        "shape": engine.shape.to_bytes(),
        "quality": safetensors.numpy.save(engine.quality.state_dict()),
        "trend": safetensors.numpy.save(vars(engine.trend)),
    }
    for role in _ROLES:
        parts[role] = b""
        if model := getattr(models, role):
            state[role] = (model.settings.model_dump(), asdict(model.cache.layout), model.cursor)
            tensors = model.learner.state_dict()
            parts[role] = safetensors.torch.save(
                {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
            )
            yield
    for block in range(-(-len(graph.ids) // BLOCK)):
        if graph.changed_at[block] > since:
            parts[f"nodes/{block}"] = _block(graph, block * BLOCK, min(len(graph.ids), (block + 1) * BLOCK))
            yield
    return parts | {"state": orjson.dumps(state)}


def _block(graph: Graph, start: int, end: int) -> bytes:
    lists = graph.edges.neighbors
    arrays = {_STORED_AS.get(name, name): getattr(graph, name)[start:end] for name in COLUMNS}
    arrays["ids"] = np.frombuffer(orjson.dumps(graph.ids[start:end]), np.uint8)
    arrays["edge_counts"], arrays["edges"] = _lower_neighbors(lists.heads, lists.items, start, end)
    return safetensors.numpy.save(arrays)


@kernel
def _lower_neighbors(heads: Ints, items: Ints, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    """An edge is stored once, at its later node, so that a growing graph changes few blocks."""
    counts, edges, n = np.zeros(end - start, np.int32), np.empty(heads[start:end, SIZE].sum(), np.int32), 0
    for node in range(start, end):
        for place in range(heads[node, START], heads[node, START] + heads[node, SIZE]):
            if items[place] & LOW < node:
                edges[n] = items[place] & LOW
                counts[node - start] += 1
                n += 1
    return counts, edges[:n]


def load(engine: Engine, parts: Mapping[str, bytes]) -> Generator[None, None, None]:
    """Fill a new engine. A model that is missing or can't be read is left out, to be learned again."""
    state, graph = orjson.loads(parts["state"]), engine.graph
    engine.offset, engine.at, engine.aging = state["offset"], state["at"], GraphClock(**state["aging"])
    engine.settings, engine.layout = Settings(**state["settings"]), FeatureLayout(**state["layout"])
    engine.calibration = LiveCalibration(**state.get("calibration", {}))
    graph.classes = Classes(state["classes"], state.get("former_classes"))
    graph.labels_taught, engine.models.failure = state["labels_taught"], state.get("failure")
    yield from _load_nodes(graph, [parts[f"nodes/{block}"] for block in range(-(-state["size"] // BLOCK))])
    kinds = state.get("kinds", [None])
    _check(graph.kind, len(kinds), "a node's kind", lowest=0)
    _check(np.array(list(graph.classes.former.values())), len(graph.classes), "a renamed class", lowest=0)
    graph.kinds = Kinds(kinds, graph.kind)
    engine.records.named = engine.layout.spelling == "named"
    if "feature_counts" in state:
        engine.records.feature_counts.update(state["feature_counts"])
    elif engine.records.named:
        yield from engine.records.count_features()
    if "quality" in parts:
        engine.quality.load_state_dict(safetensors.numpy.load(parts["quality"]))
    if "trend" in parts:
        engine.trend = _trend(safetensors.numpy.load(parts["trend"]), graph)
    for role in _ROLES:
        if role in state:
            settings, layout, cursor = state[role]
            try:
                model = engine.models.build(Settings(**settings), FeatureLayout(**layout))
                model.learner.load_state_dict(safetensors.torch.load(parts[role]))
            except Exception as error:
                log.warning(
                    "The stored model can't be read (%r); it will be learned again from the records", error
                )
                engine.models.current = engine.models.failure = None
                return
            model.cursor = cursor
            setattr(engine.models, role, model)


def _check(numbers: np.ndarray, count: int, what: str, lowest: int = -1) -> None:
    """The kernels don't check their indices, and an imported file may come from anywhere."""
    if not ((numbers >= lowest) & (numbers < count)).all():
        raise ValueError(f"{what} is out of range")


def _trend(arrays: dict[str, np.ndarray], graph: Graph) -> LabelShift:
    trend = LabelShift(**arrays)
    if any(array.shape != (WINDOW,) for array in arrays.values()):
        raise ValueError("the latest arrivals have the wrong shape")
    _check(trend.nodes, len(graph.ids), "an arrival")
    _check(trend.likeliest[trend.nodes >= 0], len(graph.classes), "an arrival's class")
    return trend


def _load_nodes(graph: Graph, blocks: list[bytes]) -> Iterator[None]:
    graph.reserve(len(blocks) * BLOCK)
    edges, labels, taught = [], np.full_like(graph.label, -1), np.full_like(graph.learned_label, -1)
    for block in blocks:
        arrays = safetensors.numpy.load(block)
        ids = orjson.loads(arrays["ids"].tobytes())
        nodes = np.arange(len(graph.ids), len(graph.ids) + len(ids))
        graph.ids += ids
        graph.numbers.update(zip(ids, nodes.tolist(), strict=True))
        graph.hash_ids(nodes, [name or "" for name in ids])
        for name in {"label", "taught", "served", "runner_up"} & arrays.keys():
            _check(arrays[name], len(graph.classes), "a node's class")
        labels[nodes], taught[nodes] = arrays.pop("label"), arrays.pop("taught")
        for name in COLUMNS:
            if (stored := _STORED_AS.get(name, name)) in arrays:
                getattr(graph, name)[nodes] = arrays[stored]
        later = nodes.astype(np.int32).repeat(arrays["edge_counts"])
        earlier = arrays["edges"].astype(np.int32)
        if later.shape != earlier.shape or not ((earlier >= 0) & (earlier < later)).all():
            raise ValueError("an edge leads to no node")
        edges.append((later, earlier))
        yield
    yield from graph.edges.fill(edges, graph.key)
    for start in range(0, len(graph.ids), _TAUGHT_AT_ONCE):
        nodes = np.arange(start, min(start + _TAUGHT_AT_ONCE, len(graph.ids)))
        graph.set_labels(nodes, labels[nodes])
        graph.set_learned_labels(nodes, taught[nodes])
        yield
    graph.numbers.pop(None, None)  # type: ignore[call-overload]
    graph.free = [node for node, name in enumerate(graph.ids) if name is None]
    graph.featured = int(np.count_nonzero(graph.version))


def exported(engine: Engine) -> Iterator[bytes]:
    """The export file of an engine that has no store."""
    writer = archive.ArchiveWriter()
    yield archive.HEADER
    for part, data in run_to_end(save(engine)).items():
        for piece in archive.pieces(data):
            yield writer.piece(part, piece)
    yield from map(writer.records, archive.batches(engine.records.unfolded))
    yield writer.end()


def imported(engine: Engine, chunks: Iterator[bytes]) -> Engine:
    """Fill a new engine that has no store from an export file."""
    reader = archive.ArchiveReader()
    parts: dict[str, list[bytes]] = {}
    for chunk in chunks:
        for item in reader.feed(chunk):
            if isinstance(item, dict):
                engine.records.unfolded |= item
            else:
                parts.setdefault(item[0], []).append(item[1])
    reader.close()
    run_to_end(load(engine, {name: b"".join(pieces) for name, pieces in parts.items()}))
    return engine

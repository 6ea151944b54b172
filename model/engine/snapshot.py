"""Saves an engine as named parts of bytes, and loads it again. The parts are JSON and tensors, never pickles.

| Part | Holds |
|---|---|
| `state` | The offset, settings, layout, classes, clock and other small values, as JSON |
| `shape` | The graph's schema |
| `nodes/N` | Block N of the nodes: ids, columns, edges, links and the decisions that they got on arrival |
| `current`, `successor` | The `state_dict` of the first serving member and of the first successor; or empty |
| `current/1`, `successor/1` | The same for a second member |
| `quality`, `trend` | The live quality, and the arrivals from which the label shift is estimated |
| `blend` | The members' weights, and the latest nodes that they are fitted to |
| `inputs` | The windows in which the arrivals' inputs are compared |
| `alerts` | The latest alerts, once there has been one |
| `comparison` | The test of the challenger against the champion |

A challenger's parts and columns have the prefix `challenger/`, and the champion's record over the same arrivals has
`champion/`. A stored part stays until it is written again, so those that a graph doesn't need are written empty.

A checkpoint keeps the feature records beside the parts, and an export file includes them.
"""

import logging
from collections.abc import Generator, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import orjson
import safetensors.numpy
import safetensors.torch

from ocgl.model.arrays import under
from ocgl.model.drift.changes import NoticedChanges
from ocgl.model.engine import format_1
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.expiry import GraphClock
from ocgl.model.engine.model import Model
from ocgl.model.engine.models import Models
from ocgl.model.engine.role import Role
from ocgl.model.engine.slices import run_to_end
from ocgl.model.engine.state import GraphState
from ocgl.model.graph.classes import Classes
from ocgl.model.graph.columns import BLOCK, block_count, check_indices
from ocgl.model.graph.nearby import Nearby
from ocgl.model.graph.revisions import Revisions
from ocgl.model.quality.blend import Blend
from ocgl.model.quality.calibration import LiveCalibration
from ocgl.schema import archive
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import Settings

log = logging.getLogger(__name__)
_ROLES, _RECORDS = ("", "challenger/"), ("", "challenger/", "champion/")
_SERVING, _SUCCESSORS = ("current", "current/1"), ("successor", "successor/1")
DISPENSABLE = {  # `load` can do without these
    *(prefix + name for prefix in _ROLES for name in (*_SERVING, *_SUCCESSORS, "blend")),
    *(prefix + name for prefix in _RECORDS for name in ("quality", "trend")),
    "comparison",
    "inputs",
    "shape",
}


def save(engine: Engine, since: int = -1) -> Generator[None, None, dict[str, bytes]]:
    """Return the engine's parts, without the blocks of nodes that haven't changed after the offset `since`.

    Queries may be answered at each yield, but no entry may be applied before the end. A flush must not be running.
    """
    assert not engine.flushes.running
    graph, models = engine.graph, engine.models
    stored = _small_values(engine.state)
    parts = dict.fromkeys(sorted(DISPENSABLE), b"") | {"shape": engine.state.schema().to_bytes()}
    for prefix, record in models.track_records.items():
        stored[f"{prefix}calibration"] = asdict(record.calibration)
        parts[f"{prefix}quality"] = safetensors.numpy.save(record.quality.state_dict())
        parts[f"{prefix}trend"] = safetensors.numpy.save(record.label_shift.state_dict())
    parts["inputs"] = safetensors.numpy.save(engine.state.inputs.state_dict())
    if models.alerts.count:
        parts["alerts"] = safetensors.numpy.save(models.alerts.state_dict())
    if models.comparison:
        parts["comparison"] = safetensors.numpy.save(models.comparison.state_dict())
    for prefix, role in models.roles.items():
        yield from _save_role(role, prefix, stored, parts)
    all_columns = models.columns
    for block in range(block_count(len(graph.ids))):
        if any(columns.changed_since(block, since) for columns in (graph, *all_columns.values())):
            start, end = block * BLOCK, min((block + 1) * BLOCK, len(graph.ids))
            arrays = graph.stored_block(start, end)
            for prefix, columns in all_columns.items():
                arrays |= {prefix + name: array for name, array in columns.stored_columns(start, end).items()}
            parts[f"nodes/{block}"] = safetensors.numpy.save(arrays)
            yield
    return parts | {"state": orjson.dumps(stored)}


def load(engine: Engine, parts: Mapping[str, bytes]) -> Generator[None, None, None]:
    """Fill a new engine, in slices. A model that is missing or unreadable is left out, to be learned again.

    Any other damage raises an exception.
    """
    stored = format_1.upgraded_state(orjson.loads(parts["state"]))
    state, graph, models = engine.state, engine.graph, engine.models
    state.offset, state.at = stored["offset"], stored["at"]
    state.settings, state.clock = Settings(**stored["settings"]), GraphClock(**stored["aging"])
    state.set_layout(FeatureLayout(**stored["layout"]))
    state.flushes.waiting_from = min(int(stored.get("flush_waiting_from", 0)), state.offset)
    models.configure(state.settings)
    models.decisions.version = int(stored.get("model_version", 0))
    for prefix, role in models.roles.items():
        role.blend = Blend() if parts.get(f"{prefix}blend") else None
    yield from _load_nodes(state, stored, parts)
    if "alerts" in parts:
        models.alerts.load_state_dict(safetensors.numpy.load(parts["alerts"]), stored["size"])
    yield from _load_searches(state, stored)
    state.drift = NoticedChanges.restored(stored.get("drift", {}), graph)
    state.drift.apply_to(graph)
    if part := parts.get("inputs"):
        state.inputs.load_state_dict(safetensors.numpy.load(part))
    if "newest" not in stored["aging"]:
        state.clock.add_node_time(graph.latest_time(np.arange(stored["size"])))
    yield from format_1.restore_feature_counts(state.records, stored)
    for prefix, record in models.track_records.items():
        record.calibration = LiveCalibration(**stored[f"{prefix}calibration"])
        if part := parts.get(f"{prefix}quality"):
            record.quality.load_state_dict(format_1.upgraded_quality(safetensors.numpy.load(part)))
        if part := parts.get(f"{prefix}trend"):
            record.label_shift.load_state_dict(safetensors.numpy.load(part), graph)
    if models.comparison and parts.get("comparison"):
        models.comparison.load_state_dict(safetensors.numpy.load(parts["comparison"]), graph)
    for prefix, role in models.roles.items():
        yield from _load_role(models, role, prefix, stored, parts)
        if role.blend and (part := parts.get(f"{prefix}blend")):
            role.blend.load_state_dict(safetensors.numpy.load(part), graph)
            role.mark_dormant()
    models.set_cache_budget(models.cache_bytes)
    yield from models.work_ahead()


def exported(engine: Engine) -> Iterator[bytes]:
    """Yield the export file of an engine that has no store, in pieces."""
    writer = archive.ArchiveWriter()
    yield archive.HEADER
    for part, data in run_to_end(save(engine)).items():
        for piece in archive.pieces(data):
            yield writer.piece(part, piece)
    yield from map(writer.records, archive.batches(engine.records.unsaved))
    yield writer.end()


def imported(engine: Engine, chunks: Iterator[bytes]) -> Engine:
    """Fill a new engine that has no store from the pieces of an export file, and return it."""
    reader = archive.ArchiveReader()
    parts: dict[str, list[bytes]] = {}
    for chunk in chunks:
        for item in reader.feed(chunk):
            if isinstance(item, dict):
                engine.records.unsaved |= item
            else:
                name, piece = item
                parts.setdefault(name, []).append(piece)
    reader.close()
    run_to_end(load(engine, {name: b"".join(pieces) for name, pieces in parts.items()}))
    return engine


def _small_values(state: GraphState) -> dict[str, Any]:
    """Return the contents of the part `state`, apart from the entries for the models and their records."""
    graph = state.graph
    return {
        "offset": state.offset,
        "at": state.at,
        "settings": state.settings.model_dump(),
        "layout": asdict(state.layout),
        "size": len(graph.ids),
        "classes": graph.classes.labels,
        "former_classes": graph.classes.former,
        **graph.stored_names(),
        "feature_counts": state.records.feature_counts,
        "labels_taught": graph.labels_taught,
        "aging": asdict(state.clock),
        "model_version": state.models.decisions.version,
        "searched": state.models.alerts.searched,
        "searches_put_off": state.models.alerts.put_off,
        "unindexed": state.models.alerts.unindexed,
        "drift": asdict(state.drift),
        "flush_waiting_from": state.flushes.waiting_from,
        "revisions": graph.revisions.stored(),
    }


def _save_role(role: Role, prefix: str, stored: dict[str, Any], parts: dict[str, bytes]) -> Iterator[None]:
    """Add a role to the part `state` and to the other parts. A successor that also serves is stored as its place."""
    stored[f"{prefix}failure"], stored[f"{prefix}failed"] = role.failure, role.failed
    if role.blend:
        parts[f"{prefix}blend"] = safetensors.numpy.save(role.blend.state_dict())
    for name, model in (
        *zip(_SERVING, role.serving, strict=False),
        *zip(_SUCCESSORS, role.successors, strict=False),
    ):
        if name in _SUCCESSORS and model in role.serving:
            stored[prefix + name] = role.serving.index(model)
        else:
            stored[prefix + name] = (model.settings.model_dump(), asdict(model.cache.layout), model.cursor)
            stored[f"{prefix}{name}/unindexed"] = model.unindexed
            parts[prefix + name] = yield from _learner_bytes(model)
            yield


def _learner_bytes(model: Model) -> Generator[None, None, bytes]:
    copies = {}
    for name, tensor in model.learner.state_dict().items():
        yield
        copies[name] = tensor.detach().to("cpu", copy=True).contiguous()
    yield
    return safetensors.torch.save(copies)


def _load_nodes(state: GraphState, stored: dict[str, Any], parts: Mapping[str, bytes]) -> Iterator[None]:
    """Load the blocks of nodes. Each holds columns of both the graph and the predictions on arrival."""
    graph, all_columns = state.graph, state.models.columns
    classes = Classes(stored["classes"], stored["former_classes"])
    # Looking the blocks up first refuses a wrong size before any memory is reserved for it.
    blocks = [parts[f"nodes/{block}"] for block in range(block_count(stored["size"]))]
    for columns in all_columns.values():
        columns.reserve(stored["size"])

    def graph_blocks() -> Iterator[dict[str, np.ndarray]]:
        for block in blocks:
            arrays, start = safetensors.numpy.load(block), len(graph.ids)
            yield arrays
            for prefix, columns in all_columns.items():
                columns.restore(np.arange(start, len(graph.ids)), under(prefix, arrays), len(classes))

    yield from graph.restore(graph_blocks(), stored["size"], classes, stored, stored["labels_taught"])
    graph.revisions = Revisions(stored.get("revisions"))


def _load_searches(state: GraphState, stored: dict[str, Any]) -> Iterator[None]:
    """Load the labels that alerts are still to be searched around, and build the index for that."""
    alerts = state.models.alerts
    alerts.searched, alerts.put_off = stored.get("searched", []), stored.get("searches_put_off", [])
    alerts.unindexed = int(stored.get("unindexed", 0))
    for nodes in (alerts.searched, *alerts.put_off):
        check_indices(np.array(nodes, np.int64), stored["size"], "a searched node", lowest=0)
    if state.settings.watch:
        state.nearby = Nearby(state.graph)
        yield from state.nearby.build(stored["size"])


def _load_role(
    models: Models, role: Role, prefix: str, stored: dict[str, Any], parts: Mapping[str, bytes]
) -> Iterator[None]:
    """Load a role's models or, if any of them can't be read, none."""
    serving: list[Model] = []
    successors: list[Model] = []
    try:
        for names, members in ((_SERVING, serving), (_SUCCESSORS, successors)):
            for name in (prefix + name for name in names if prefix + name in stored):
                if isinstance(stored[name], int):
                    members.append(serving[stored[name]])
                    continue
                settings, layout, cursor = stored[name]
                model = models.build(Settings(**settings).champion(), FeatureLayout(**layout))
                model.learner.load_state_dict(safetensors.torch.load(parts[name]))
                model.cursor, model.unindexed = cursor, int(stored.get(f"{name}/unindexed", 0))
                yield from model.build_indexes()
                members.append(model)
    except Exception as error:
        log.warning("The stored model can't be read (%r); it will be learned again from the records", error)
        role.serve_with([])
        return
    role.serve_with(serving)
    role.successors, role.failure = successors, stored[f"{prefix}failure"]
    # A checkpoint without the list had one model in each role.
    role.failed = stored.get(
        f"{prefix}failed", [role.settings.learner] if role.failure and not successors else []
    )

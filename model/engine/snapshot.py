"""Saves an engine as named parts of bytes, and loads it again. The parts are JSON and tensors, never pickles.

| Part | Holds |
|---|---|
| `state` | The offset, settings, layout, classes, clock and other small values, as JSON |
| `shape` | The graph's schema |
| `nodes/N` | Block N of the nodes: ids, columns, edges, links and the predictions that they got on arrival |
| `current`, `successor` | The `state_dict` of the learner in that role; empty if there is none |
| `quality`, `trend` | The live quality, and the arrivals from which the label shift is estimated |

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

from ocgl.model.engine import format_1
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.expiry import GraphClock
from ocgl.model.engine.model import Model
from ocgl.model.engine.models import ModelRole, Models
from ocgl.model.engine.slices import run_to_end
from ocgl.model.engine.state import GraphState
from ocgl.model.graph.classes import Classes
from ocgl.model.graph.columns import BLOCK, block_count
from ocgl.model.quality.calibration import LiveCalibration
from ocgl.schema import archive
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import Settings

log = logging.getLogger(__name__)
DISPENSABLE = {
    *(role.value for role in ModelRole),
    "quality",
    "trend",
    "shape",
}  # `load` can do without these


def save(engine: Engine, since: int = -1) -> Generator[None, None, dict[str, bytes]]:
    """Return the engine's parts, without the blocks of nodes that haven't changed after the offset `since`.

    Queries may be answered at each yield, but no entry may be applied before the end.
    """
    graph, record = engine.graph, engine.models.track_record
    stored = _small_values(engine.state)
    parts = {
        "shape": engine.state.schema().to_bytes(),
        "quality": safetensors.numpy.save(record.quality.state_dict()),
        "trend": safetensors.numpy.save(record.label_shift.state_dict()),
    }
    for role in ModelRole:
        parts[role.value] = b""
        if model := engine.models.by_role.get(role):
            stored[role.value] = (model.settings.model_dump(), asdict(model.cache.layout), model.cursor)
            parts[role.value] = _learner_bytes(model)
            yield
    for block in range(block_count(len(graph.ids))):
        if graph.changed_since(block, since) or record.served.changed_since(block, since):
            start, end = block * BLOCK, min((block + 1) * BLOCK, len(graph.ids))
            arrays = graph.stored_block(start, end) | record.served.stored_columns(start, end)
            parts[f"nodes/{block}"] = safetensors.numpy.save(arrays)
            yield
    return parts | {"state": orjson.dumps(stored)}


def load(engine: Engine, parts: Mapping[str, bytes]) -> Generator[None, None, None]:
    """Fill a new engine, in slices. A model that is missing or unreadable is left out, to be learned again.

    Any other damage raises an exception.
    """
    stored = format_1.upgraded_state(orjson.loads(parts["state"]))
    state, record = engine.state, engine.models.track_record
    state.offset, state.at = stored["offset"], stored["at"]
    state.settings, state.clock = Settings(**stored["settings"]), GraphClock(**stored["aging"])
    state.set_layout(FeatureLayout(**stored["layout"]))
    yield from _load_nodes(state, stored, parts)
    if "newest" not in stored["aging"]:
        state.clock.add_node_time(state.graph.latest_time(np.arange(stored["size"])))
    yield from format_1.restore_feature_counts(state.records, stored)
    record.calibration = LiveCalibration(**stored["calibration"])
    if "quality" in parts:
        record.quality.load_state_dict(format_1.upgraded_quality(safetensors.numpy.load(parts["quality"])))
    if "trend" in parts:
        record.label_shift.load_state_dict(safetensors.numpy.load(parts["trend"]), state.graph)
    _load_models(state.models, stored, parts)
    yield from state.models.work_ahead()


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
    """Return the contents of the part `state`, apart from the entries for the models."""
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
        "failure": state.models.failure,
        "labels_taught": graph.labels_taught,
        "aging": asdict(state.clock),
        "calibration": asdict(state.models.track_record.calibration),
    }


def _learner_bytes(model: Model) -> bytes:
    tensors = model.learner.state_dict()
    return safetensors.torch.save(
        {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    )


def _load_nodes(state: GraphState, stored: dict[str, Any], parts: Mapping[str, bytes]) -> Iterator[None]:
    """Load the blocks of nodes. Each holds columns of both the graph and the served predictions."""
    graph, served = state.graph, state.models.track_record.served
    classes = Classes(stored["classes"], stored["former_classes"])
    # Looking the blocks up first refuses a wrong size before any memory is reserved for it.
    blocks = [parts[f"nodes/{block}"] for block in range(block_count(stored["size"]))]
    served.reserve(stored["size"])

    def graph_blocks() -> Iterator[dict[str, np.ndarray]]:
        for block in blocks:
            arrays, start = safetensors.numpy.load(block), len(graph.ids)
            yield arrays
            served.restore(np.arange(start, len(graph.ids)), arrays, len(classes))

    yield from graph.restore(graph_blocks(), stored["size"], classes, stored, stored["labels_taught"])


def _load_models(models: Models, stored: dict[str, Any], parts: Mapping[str, bytes]) -> None:
    """Load the model in each role or, if any of them can't be read, none."""
    loaded = {}
    for role in ModelRole:
        if role in stored:
            settings, layout, cursor = stored[role]
            try:
                model = models.build(Settings(**settings), FeatureLayout(**layout))
                model.learner.load_state_dict(safetensors.torch.load(parts[role]))
            except Exception as error:
                log.warning(
                    "The stored model can't be read (%r); it will be learned again from the records", error
                )
                return
            model.cursor = cursor
            loaded[role] = model
    models.by_role, models.failure = loaded, stored["failure"]

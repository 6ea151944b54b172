"""What only a worker can check for the API, before anything is stored: a learner's options, and an import."""

import logging
from typing import Any

from ocgl.model.engine.engine import Engine
from ocgl.model.learners import learner_class, learner_options
from ocgl.schema.errors import Refused
from ocgl.schema.settings import Settings
from ocgl.service.worker.follower import load_checkpoint
from ocgl.store.checkpoints import Checkpoints, Manifest
from ocgl.store.client import RedisUnavailable
from ocgl.store.log import GraphLog
from ocgl.store.transfer import DAMAGED

log = logging.getLogger(__name__)


def checked_options(settings: Settings) -> dict[str, Any] | Refused:
    """Return the options that differ from the learner's defaults. The first use of a learner imports it."""
    try:
        options = learner_options(learner_class(settings.learner), settings)
    except Refused as refusal:
        return refusal
    return {"options": options.model_dump(mode="json", exclude_defaults=True)}


async def try_loading(engine: Engine, upload: GraphLog, manifest: Manifest) -> dict[str, Any] | Refused:
    """Load an upload into a new engine, which is then thrown away, to find out whether it can become a graph."""
    try:
        await load_checkpoint(engine, Checkpoints(upload), manifest)
        if await upload.server.call(upload.records, "HLEN", upload.records) < engine.graph.featured:
            raise ValueError("some nodes' features are missing")
    except RedisUnavailable:
        return Refused("The store didn't return the uploaded file; try again shortly.", 503)
    except MemoryError:
        return Refused("The worker lacks the memory to load this file; delete a graph, or give it more.", 507)
    except Exception as error:
        log.warning("A file for the graph %r can't be loaded: %r", upload.name, error)
        return Refused(DAMAGED)
    return {"nodes": len(engine.graph.numbers)}

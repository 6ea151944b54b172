"""Checks that the API asks a worker to make before it stores something.

The API never imports the learners or the engine, so it can't check a learner's options or an export file itself.
"""

import logging
from typing import Any

from ocgl.model.engine.engine import Engine
from ocgl.model.learners import checked_options
from ocgl.schema.errors import Refused
from ocgl.schema.settings import Settings
from ocgl.service.worker.follower import load_checkpoint
from ocgl.store.checkpoints import Checkpoints, Manifest
from ocgl.store.client import RedisUnavailable
from ocgl.store.log import GraphLog
from ocgl.store.transfer import DAMAGED

logger = logging.getLogger(__name__)


def check_learner_options(settings: Settings) -> dict[str, Any]:
    """Refuse an unknown learner or a bad option. Otherwise reply with the options that are not at their defaults."""
    reply = {"options": checked_options(settings)}
    if challenger := settings.challenger:
        reply["challenger"] = challenger.model_dump() | {"options": checked_options(challenger)}
    return reply


async def check_upload(engine: Engine, upload: GraphLog, manifest: Manifest) -> dict[str, Any]:
    """Refuse an upload that can't be loaded into the given new engine. Otherwise reply with its number of nodes."""
    try:
        await load_checkpoint(engine, Checkpoints(upload), manifest)
        if await upload.server.call(upload.records, "HLEN", upload.records) < engine.record_count:
            raise ValueError("some nodes' features are missing")
    except RedisUnavailable:
        raise Refused("The store didn't return the uploaded file; try again shortly.", 503) from None
    except MemoryError:
        detail = "The worker lacks the memory to load this file; delete a graph, or give it more."
        raise Refused(detail, 507) from None
    except Exception as error:
        logger.warning("A file for the graph %r can't be loaded: %r", upload.name, error)
        raise Refused(DAMAGED) from None
    return {"nodes": engine.node_count}

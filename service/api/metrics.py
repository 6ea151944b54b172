"""The API's `/metrics` route, which reports its requests, the store and, under `ocgl serve`, the worker."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from ocgl.schema.arguments import MetricsArgs
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.service.api.openapi import ERRORS
from ocgl.service.api.request_counters import RequestCounters
from ocgl.service.api.worker_calls import WorkerCalls
from ocgl.service.metrics.families import MetricFamilies
from ocgl.store.discovery import memory_use
from ocgl.store.log import GraphLog

_SCRAPE_SECONDS = 4  # for the store, and again for the worker: together within Prometheus's default of 10


class SharedMetrics(NamedTuple):
    """What a supervisor gives an API process, so that all the processes on its port show the same metrics."""

    file: int | None  # the descriptor of the shared table of request counters, if there is one
    row: int  # this process's row in that table
    family: str  # marks the worker of the same `ocgl serve`; any other exports its own metrics


async def _add_store_metrics(calls: WorkerCalls, families: MetricFamilies) -> None:
    """Add what Redis knows: the workers, each graph's backlog, and its own memory."""
    families.add("workers", len(await calls.catalog.workers()))
    for name in await calls.catalog.listed():
        log, labels = GraphLog(calls.server, name), {"graph": name}
        weight, applied = await log.fields("weight", "applied_weight")
        if weight and (found := await log.log_status()):
            families.add("graph_workers", len(found.holders), labels)
            families.add("backlog_bytes", max(int(weight) - int(applied or 0), 0), labels)
    for server, (used, limit) in (await memory_use(calls.server)).items():
        families.add("redis_memory_bytes", used or None, {"server": server})
        families.add("redis_memory_limit_bytes", limit or None, {"server": server})


def metrics_route(calls: WorkerCalls, counters: RequestCounters, family: str) -> APIRouter:
    """Return the route. It answers even while Redis is away, with `redis_up` at 0."""
    router = APIRouter(responses=ERRORS)

    @router.get("/metrics", summary="Metrics for Prometheus", response_class=PlainTextResponse)
    async def metrics() -> Response:
        store, up, replies = MetricFamilies(), False, []
        with suppress(Refused, TimeoutError):
            await asyncio.wait_for(_add_store_metrics(calls, store), _SCRAPE_SECONDS)
            up = True
        store.add("redis_up", up)
        if family and up:
            command = Event(Op.METRICS, args=dict(MetricsArgs(family=family)))
            with suppress(Refused):
                replies = await calls.call_all_workers(command, _SCRAPE_SECONDS)
        worker = "".join(reply["text"] for reply in replies if reply).encode()
        text = generate_latest(counters) + generate_latest(store) + worker
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router

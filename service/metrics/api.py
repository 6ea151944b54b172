"""The API's `/metrics`: its requests, the store and, under `ocgl serve`, its worker."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.service.api.openapi import ERRORS
from ocgl.service.api.worker_calls import WorkerCalls
from ocgl.service.metrics.families import MetricFamilies
from ocgl.service.metrics.requests import RequestCounters
from ocgl.store.discovery import memory_use
from ocgl.store.log import GraphLog

_SECONDS = 4  # for the store, and for the worker: together within Prometheus's default timeout


class SharedMetrics(NamedTuple):
    """What a supervisor gives an API process, so that all behind its port show the same metrics."""

    file: int | None  # the table of requests
    row: int
    family: str  # marks the worker of the same `ocgl serve`; any other exports its own metrics


async def _store(exchange: WorkerCalls, families: MetricFamilies) -> None:
    families.add("workers", len(await exchange.catalog.workers()))
    for name in await exchange.catalog.listed():
        log, labels = GraphLog(exchange.server, name), {"graph": name}
        weight, applied = await log.fields("weight", "applied_weight")
        if weight and (found := await log.log_status()):
            families.add("graph_workers", len(found.holders), labels)
            families.add("backlog_bytes", max(int(weight) - int(applied or 0), 0), labels)
    for server, (used, limit) in (await memory_use(exchange.server)).items():
        families.add("redis_memory_bytes", used or None, {"server": server})
        families.add("redis_memory_limit_bytes", limit or None, {"server": server})


def metrics_route(exchange: WorkerCalls, requests: RequestCounters, family: str) -> APIRouter:
    router = APIRouter(responses=ERRORS)

    @router.get("/metrics", summary="Metrics for Prometheus", response_class=PlainTextResponse)
    async def metrics() -> Response:
        store, up, replies = MetricFamilies(), False, []
        with suppress(Refused, TimeoutError):
            await asyncio.wait_for(_store(exchange, store), _SECONDS)
            up = True
        store.add("redis_up", up)
        if family and up:
            with suppress(Refused):
                replies = await exchange.call_all_workers(Event("metrics", args={"family": family}), _SECONDS)
        worker = "".join(reply["text"] for reply in replies if reply).encode()
        text = generate_latest(requests) + generate_latest(store) + worker
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router

"""Starts a worker as the only job of a process. `ocgl worker` calls `run_worker`."""

import asyncio
import gc
import logging
import signal
import socket
from dataclasses import dataclass

import torch

from ocgl.model.engine.warm_up import warm_up
from ocgl.service.access import Access
from ocgl.service.process import memory
from ocgl.service.process.concurrency import allow_concurrency
from ocgl.service.process.startup_gate import StartupGate
from ocgl.service.worker.health_port import serve_health_port
from ocgl.service.worker.worker import Worker
from ocgl.store.client import RedisClient
from ocgl.store.preflight import RedisCheck

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkerOptions:
    """The options of `ocgl worker` with their defaults filled in. `Worker` explains most of them."""

    redis_url: str
    device: torch.device
    memory_limit: int
    cache_bytes: int
    family: str
    gate: StartupGate | None
    health_port: tuple[socket.socket, Access] | None  # a listening socket, and the keys for /metrics


async def run_worker(options: WorkerOptions, check_redis: RedisCheck) -> None:
    """Check Redis, prepare the process, and run a worker until SIGINT or SIGTERM."""
    server = RedisClient(options.redis_url)
    await check_redis(server)
    warm_up(options.device)
    # What the imports and the warm-up have created lives for ever, so later collections need not scan it.
    gc.collect()
    gc.freeze()
    allow_concurrency()
    if options.device.type == "cpu":  # CUDA maps far more memory than it uses, and would hit the limit
        memory.limit_allocations()

    stop = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    worker = Worker(
        server, options.device, options.memory_limit, options.cache_bytes, options.family, options.gate
    )
    logger.info("The worker %s is running on %s", worker.name, options.device)
    if options.health_port:
        listener, access = options.health_port
        await serve_health_port(listener, access, worker.is_ready, worker.metrics)
    await worker.run(stop)

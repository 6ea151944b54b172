"""The commands that run the service: `ocgl serve`, `ocgl api` and `ocgl worker`.

`serve` supervises the other two as child processes. The hidden options are those that it passes to them. Imports
are inside the commands, so that `ocgl --help` is quick and only a worker loads torch.
"""

import os
import secrets
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from ocgl.cli.options import Device
from ocgl.schema.errors import Refused
from ocgl.service.access import Access

if TYPE_CHECKING:
    import socket

    from ocgl.service.process.startup_gate import StartupGate
    from ocgl.service.process.supervisor import ChildProcess

MIB = 2**20
# The private Redis's default share of all memory. The worker takes half, which leaves a tenth for the rest.
_REDIS_MEMORY_SHARE = 0.4
_REDIS_STARTUP_SECONDS = 3  # a Redis that can't use its settings or its folder exits at once

Host = Annotated[str, Option(help="The address to listen on. Any but loopback needs OCGL_API_KEY.")]
Port = Annotated[int, Option(min=0, max=65_535)]
RedisUrl = Annotated[
    str, Option(help="A Redis server or cluster: redis://, rediss:// or unix://.", show_default=False)
]
Workers = Annotated[int, Option(min=1, help="API processes.")]
Backlog = Annotated[
    int, Option(min=1, help="MiB of a graph's log that may wait for the worker before writes get 429.")
]
WaitReplicas = Annotated[
    int | None,
    Option(
        min=0,
        help="Redis replicas that must have a write before it is acknowledged.  [default: 1 while there is one]",
    ),
]
AcceptLoss = Annotated[
    bool, Option("--accept-data-loss", help="Use a Redis that doesn't sync every write to disk.")
]
ProviderSyncs = Annotated[
    bool,
    Option(
        "--provider-syncs",
        help="State that a managed Redis, which hides its settings, syncs every write to disk.",
    ),
]
Descriptor = Annotated[int | None, Option(hidden=True)]  # an open file that is inherited from the supervisor
Threads = Annotated[
    int | None,
    Option(
        min=1, help="The worker's threads.  [default: OMP_NUM_THREADS, or a quarter of the cores, 1 to 4]"
    ),
]
Memory = Annotated[
    int | None, Option(min=1, help="MiB within which a worker takes new graphs.  [default: half of all]")
]
CacheMemory = Annotated[
    int | None,
    Option(
        min=1, help="MiB for feature caches.  [default: half of --memory, or a quarter of a GPU's if less]"
    ),
]


def _access(host: str) -> Access:
    """Read the keys from the environment, and refuse to listen on a public address without one."""
    access = Access(os.environ.get("OCGL_API_KEY", ""), os.environ.get("OCGL_READ_KEY", ""))
    access.check_address(host)
    return access


def _child(command: str, options: dict[str, Any], folder: Path | None, **descriptors: int) -> "ChildProcess":
    """Describe a child that runs `ocgl COMMAND` with these options, and inherits the named file descriptors.

    The options are passed as environment variables, because other users could read a password in a command line.
    """
    from ocgl.service.process.supervisor import ChildProcess

    options = options | descriptors
    environment = {f"OCGL_{name.upper()}": str(value) for name, value in options.items() if value is not None}
    arguments = [sys.executable, "-P", "-m", "ocgl.cli.main", command]
    return ChildProcess(command, arguments, folder, environment, list(descriptors.values()))


def _api_children(
    options: dict[str, Any], folder: Path | None, listener: "socket.socket", **descriptors: int
) -> list["ChildProcess"]:
    """Describe the API processes. They share the listening socket, and each has a row of the request counters."""
    from ocgl.service.api.request_counters import shared_table

    shared = descriptors | {"listener": listener.fileno(), "counters": shared_table(options["workers"])}
    return [_child("api", options | {"row": row}, folder, **shared) for row in range(options["workers"])]


def _gate(reading: int | None, writing: int | None) -> "StartupGate | None":
    from ocgl.service.process.startup_gate import StartupGate

    return None if reading is None or writing is None else StartupGate(reading, writing)


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(
    context: typer.Context,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data_dir: Annotated[Path, Option(help="Where the private Redis keeps its files.")] = Path("ocgl-data"),
    redis_url: RedisUrl = "",
    redis_memory: Annotated[
        int | None, Option(min=1, help="MiB for the private Redis.  [default: 40% of all]")
    ] = None,
    device: Device = "auto",
    workers: Workers = 1,
    threads: Threads = None,
    memory: Memory = None,
    cache_memory: CacheMemory = None,
    backlog: Backlog = 128,
    wait_replicas: WaitReplicas = None,
    accept_data_loss: AcceptLoss = False,
    provider_syncs: ProviderSyncs = False,
) -> None:
    """Run the API, a worker and, without --redis-url, a private Redis."""
    from ocgl.service.api.app import listen
    from ocgl.service.process.logs import start_logging
    from ocgl.service.process.memory import total
    from ocgl.service.process.startup_gate import StartupGate
    from ocgl.service.process.supervisor import ChildProcess, ReadyNotice, supervise
    from ocgl.store import private_redis
    from ocgl.store.preflight import check_redis_url

    _access(host)
    start_logging()
    listener, options = listen(host, port), dict(context.params)
    children, folder = [], None
    if redis_url:
        check_redis_url(redis_url, accept_data_loss, provider_syncs)
    elif wait_replicas:
        raise Refused("The private Redis has no replicas; pass --redis-url with --wait-replicas.")
    else:
        command = private_redis.command(
            redis_memory * MIB if redis_memory else int(_REDIS_MEMORY_SHARE * total())
        )
        advice = f"redis-server stopped; the reason is in {data_dir / 'redis.log'}."
        lock = private_redis.lock(data_dir)
        redis = ChildProcess(
            "Redis",
            command,
            data_dir,
            descriptors=[lock],
            advice=advice,
            startup_seconds=_REDIS_STARTUP_SECONDS,
        )
        children.append(redis)
        options["redis_url"], folder = private_redis.URL, data_dir
    # The family lets this API tell its own worker from others on the same Redis.
    options["family"] = secrets.token_hex(8)
    options["private_redis"] = folder is not None
    gate = StartupGate(*os.pipe())
    gate_ends = {"gate_reading": gate.reading, "gate_writing": gate.writing}
    first_worker = _child("worker", options, folder, **gate_ends)
    children += [first_worker, *_api_children(options, folder, listener, **gate_ends)]
    address, port = listener.getsockname()[:2]
    console = _url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address), port)
    if sys.stdout.isatty():
        print("Starting ocgl. The first start compiles its kernels, which can take a minute.", flush=True)
    ready = f"ocgl is ready, and its console is at {console}/"
    raise typer.Exit(supervise(children, ReadyNotice(gate, first_worker, ready)))


def api(
    context: typer.Context,
    redis_url: RedisUrl,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    workers: Workers = 1,
    backlog: Backlog = 128,
    wait_replicas: WaitReplicas = None,
    accept_data_loss: AcceptLoss = False,
    provider_syncs: ProviderSyncs = False,
    listener: Descriptor = None,
    counters: Descriptor = None,  # the request counters that the API processes share
    gate_reading: Descriptor = None,
    gate_writing: Descriptor = None,
    private_redis: Annotated[bool, Option(hidden=True)] = False,  # if so, it runs in the data folder
    row: Annotated[int, Option(hidden=True)] = 0,  # this process's row of the counters
    family: Annotated[str, Option(hidden=True)] = "",
) -> None:
    """Run the API alone."""
    import logging
    import socket

    import uvloop

    from ocgl.service.api.app import listen, run_api
    from ocgl.service.api.metrics import SharedMetrics
    from ocgl.service.process.logs import start_logging
    from ocgl.service.process.supervisor import supervise
    from ocgl.store.client import ONE_IF_ANY
    from ocgl.store.preflight import check_redis, check_redis_url

    access = _access(host)
    start_logging()
    if listener is None:  # a user started this process, not a supervisor
        check_redis_url(redis_url, accept_data_loss, provider_syncs)
        bound = listen(host, port)
        logging.getLogger("ocgl").info("Listening on %s", _url(*bound.getsockname()[:2]))
        if workers > 1:
            raise typer.Exit(supervise(_api_children(context.params, None, bound)))
    else:
        bound = socket.socket(fileno=listener)
    if wait_replicas is None:
        wait_replicas = 0 if private_redis or accept_data_loss or provider_syncs else ONE_IF_ANY
    sharing = SharedMetrics(counters, row, family)
    check = partial(check_redis, accept_data_loss=accept_data_loss, provider_syncs=provider_syncs)
    gate, folder = _gate(gate_reading, gate_writing), Path.cwd() if private_redis else None
    uvloop.run(run_api(bound, redis_url, access, backlog * MIB, wait_replicas, check, sharing, gate, folder))


def worker(
    redis_url: RedisUrl,
    device: Device = "auto",
    threads: Threads = None,
    memory: Memory = None,
    cache_memory: CacheMemory = None,
    accept_data_loss: AcceptLoss = False,
    provider_syncs: ProviderSyncs = False,
    metrics_port: Annotated[
        int | None, Option(min=1, max=65_535, help="Serve /metrics, /healthz and /readyz on this port.")
    ] = None,
    host: Host = "127.0.0.1",
    family: Annotated[str, Option(hidden=True)] = "",  # identifies the `ocgl serve` that started it
    gate_reading: Descriptor = None,
    gate_writing: Descriptor = None,
) -> None:
    """Run a worker alone."""
    if threads:  # before torch and NumPy are imported, which read these once
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    health_port = None
    if metrics_port:
        from ocgl.service.api.app import listen

        access = _access(host)
        health_port = listen(host, metrics_port, "--metrics-port"), access
    import uvloop

    from ocgl.model.device.choice import cache_budget, choose_device
    from ocgl.service.process.logs import start_logging
    from ocgl.service.process.memory import total
    from ocgl.service.worker.main import WorkerOptions, run_worker
    from ocgl.store.preflight import check_redis

    start_logging()
    chosen_device = choose_device(device)
    memory_limit = memory * MIB if memory else total() // 2
    cache_bytes = cache_memory * MIB if cache_memory else cache_budget(memory_limit // 2, chosen_device)
    gate = _gate(gate_reading, gate_writing)
    options = WorkerOptions(redis_url, chosen_device, memory_limit, cache_bytes, family, gate, health_port)
    check = partial(check_redis, accept_data_loss=accept_data_loss, provider_syncs=provider_syncs)
    uvloop.run(run_worker(options, check))

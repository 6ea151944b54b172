"""The commands that run the service."""

import os
import secrets
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from ocgl.schema.errors import Refused
from ocgl.service.access import Access

if TYPE_CHECKING:
    import socket

    from ocgl.service.process.startup_gate import StartupGate
    from ocgl.service.process.supervisor import Child

MIB = 2**20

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
Descriptor = Annotated[int | None, Option(hidden=True)]  # of a file that the supervisor shares
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the models run.")]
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
    access = Access(os.environ.get("OCGL_API_KEY", ""), os.environ.get("OCGL_READ_KEY", ""))
    access.check_address(host)
    return access


def _child(command: str, options: dict[str, Any], folder: Path | None, **descriptors: int) -> "Child":
    """Options travel in the environment, where other users can't see a password in one."""
    from ocgl.service.process.supervisor import Child

    options = options | descriptors
    environment = {f"OCGL_{name.upper()}": str(value) for name, value in options.items() if value is not None}
    words = [sys.executable, "-P", "-m", "ocgl.cli.main", command]
    return Child(command, words, folder, environment, list(descriptors.values()))


def _apis(
    options: dict[str, Any], folder: Path | None, listener: "socket.socket", **descriptors: int
) -> list["Child"]:
    from ocgl.service.metrics.requests import shared_table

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
    from ocgl.service.process.supervisor import Child, Opening, supervise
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
        command = private_redis.command(redis_memory * MIB if redis_memory else int(0.4 * total()))
        advice = f"redis-server stopped; the reason is in {data_dir / 'redis.log'}."
        children.append(
            Child(
                "Redis", command, data_dir, descriptors=[private_redis.lock(data_dir)], advice=advice, trial=3
            )
        )
        options["redis_url"], folder = private_redis.URL, data_dir
    options["family"] = secrets.token_hex(8)
    options["private_redis"] = folder is not None
    gate = StartupGate(*os.pipe())
    ends = {"gate_reading": gate.reading, "gate_writing": gate.writing}
    first_worker = _child("worker", options, folder, **ends)
    children += [first_worker, *_apis(options, folder, listener, **ends)]
    address, port = listener.getsockname()[:2]
    console = _url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address), port)
    if sys.stdout.isatty():
        print("Starting ocgl. The first start compiles its kernels, which can take a minute.", flush=True)
    ready = f"ocgl is ready, and its console is at {console}/"
    raise typer.Exit(supervise(children, Opening(gate, first_worker, ready)))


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
    counters: Descriptor = None,  # the table of requests
    gate_reading: Descriptor = None,
    gate_writing: Descriptor = None,
    private_redis: Annotated[bool, Option(hidden=True)] = False,  # then it runs in the data folder
    row: Annotated[int, Option(hidden=True)] = 0,
    family: Annotated[str, Option(hidden=True)] = "",
) -> None:
    """Run the API alone."""
    import logging
    import socket

    import uvloop

    from ocgl.service.api.app import listen, run_api
    from ocgl.service.metrics.api import SharedMetrics
    from ocgl.service.process.logs import start_logging
    from ocgl.service.process.supervisor import supervise
    from ocgl.store.client import ONE_IF_ANY
    from ocgl.store.preflight import check_redis, check_redis_url

    access = _access(host)
    start_logging()
    if listener is None:
        check_redis_url(redis_url, accept_data_loss, provider_syncs)
        bound = listen(host, port)
        logging.getLogger("ocgl").info("Listening on %s", _url(*bound.getsockname()[:2]))
        if workers > 1:
            raise typer.Exit(supervise(_apis(context.params, None, bound)))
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
    family: Annotated[str, Option(hidden=True)] = "",  # of the `ocgl serve` that started it
    gate_reading: Descriptor = None,
    gate_writing: Descriptor = None,
) -> None:
    """Run a worker alone."""
    if threads:
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    metrics = None
    if metrics_port:
        from ocgl.service.api.app import listen

        access = _access(host)
        metrics = listen(host, metrics_port, "--metrics-port"), access
    import uvloop

    from ocgl.model.device.choice import cache_budget, choose_device
    from ocgl.service.process.logs import start_logging
    from ocgl.service.process.memory import total
    from ocgl.service.worker.worker import run_worker
    from ocgl.store.preflight import check_redis

    start_logging()
    chosen, limit = choose_device(device), memory * MIB if memory else total() // 2
    cache = cache_memory * MIB if cache_memory else cache_budget(limit // 2, chosen)
    check = partial(check_redis, accept_data_loss=accept_data_loss, provider_syncs=provider_syncs)
    uvloop.run(
        run_worker(redis_url, chosen, limit, cache, check, family, _gate(gate_reading, gate_writing), metrics)
    )

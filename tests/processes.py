"""Starts real Redis servers and ocgl processes on loopback, for the tests and the benchmarks."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
import redis
from redis.crc import key_slot

OCGL = [sys.executable, "-P", "-m", "ocgl.cli.main"]
_PORTS = iter(random.SystemRandom().sample(range(10_000, 32_000), 5_000))


def program(name):
    """Return the path of a program that only some tests need. If it is missing they skip, or fail in CI."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not on the PATH")
    return path


def free_port():
    """Return a free port below the ephemeral range, so that no connection takes it while its server restarts."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("no port is free")


def wait_until(condition, seconds=120, what=None, pause=0.02):
    """Poll a condition until it is true, and return its value. `what` names it if the time runs out."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or condition}"
        time.sleep(pause)
    return value


class Process:
    """A command that can be stopped and started again. What it prints collects in `log`."""

    def __init__(self, command, log, environment=None):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        self.environment = environment or {}
        self.starts = 0
        self.start()

    def start(self):
        self.starts += 1
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OCGL_")}
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=inherited | self.environment
            )
        return self

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(signal.SIGCONT)
        self.popen.send_signal(how)
        return self.popen.wait(60)

    def kill(self):
        return self.stop(signal.SIGKILL)

    def pause(self):
        self.popen.send_signal(signal.SIGSTOP)

    def resume(self):
        self.popen.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()


class Listener(Process):
    """`ocgl serve` or `ocgl api`, with an HTTP client for it."""

    def __init__(self, command, folder, *options, environment=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        log = Path(folder) / f"{command}-{self.port}.log"
        super().__init__([*OCGL, command, "--port", self.port, *options], log, environment)

    def answers(self, path):
        assert self.popen.poll() is None, self.log.read_text()
        try:
            return self.http.get(path).status_code == 200
        except httpx.TransportError:
            return False

    def connect(self):
        """Return a bare socket, for what an HTTP client wouldn't send."""
        return socket.create_connection(("127.0.0.1", self.port), 60)

    def ready(self, path="/readyz"):
        wait_until(lambda: self.answers(path), what=path)
        return self

    def child(self, word):
        """Return the child of `ocgl serve` whose command has this word: redis-server, api or worker."""
        for child in psutil.Process(self.popen.pid).children():
            if child.status() != psutil.STATUS_ZOMBIE and any(part.endswith(word) for part in _words(child)):
                return child
        return None


def _words(process):
    return " ".join(process.cmdline()).split()


def serve(folder, *options, environment=None):
    return Listener(
        "serve", folder, "--data-dir", Path(folder) / "data", *options, environment=environment
    ).ready()


def api(folder, redis_url, *options, environment=None):
    return Listener("api", folder, "--redis-url", redis_url, *options, environment=environment).ready(
        "/healthz"
    )


def worker(folder, redis_url, *options, environment=None):
    log = Path(folder) / f"worker-{time.monotonic_ns()}.log"
    return Process([*OCGL, "worker", "--redis-url", redis_url, *options], log, environment)


class Redis(Process):
    """A Redis that syncs every write, as a user would run for `--redis-url`. `options` override its settings."""

    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(port=self.port, host="127.0.0.1", protocol=2)
        self.folder = Path(folder) / f"redis-{self.port}"
        self.folder.mkdir()
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.folder, "--save", ""]
        durable = ["--appendonly", "yes", "--appendfsync", "always"]
        super().__init__(["redis-server", *settings, *durable, *options], self.folder / "log")

    def start(self):
        super().start()
        wait_until(self._listens, what="redis-server")
        return self

    def run(self, command, *args):
        """Run a command, and return the reply without redis-py's parsing of it."""
        return self.client.execute_command(*command.split(), *args)

    def loaded(self):
        return not self.client.info("persistence")["loading"]

    def peers(self):
        """Return the flags of each cluster node that this one knows."""
        lines = self.run("CLUSTER NODES").decode().splitlines()
        return [line.split()[2].replace(",nofailover", "") for line in lines if "handshake" not in line]

    def _listens(self):
        assert self.popen.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class SecureRedis(Redis):
    """A Redis that also listens with TLS, under a self-signed certificate. `client` uses the plain port."""

    def __init__(self, folder, *options):
        self.tls_port = free_port()
        self.certificate, key = Path(folder) / "redis.crt", Path(folder) / "redis.key"
        request = (
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run(
            [*request.split(), "-keyout", key, "-out", self.certificate], check=True, capture_output=True
        )
        tls = ["--tls-port", self.tls_port, "--tls-cert-file", self.certificate, "--tls-key-file", key]
        super().__init__(folder, *tls, "--tls-auth-clients", "no", *options)

    def tls_url(self, user):
        return f"rediss://{user}@127.0.0.1:{self.tls_port}?ssl_ca_certs={self.certificate}"


class Cluster:
    """A Redis cluster of three primaries, each with a replica. `url` names a node that starts as a replica."""

    def __init__(self, folder, node_timeout=2_000):
        options = ["--cluster-enabled", "yes", "--cluster-node-timeout", node_timeout]
        options += ["--repl-diskless-sync-delay", 0, "--cluster-replica-validity-factor", 0]
        bus_ports = [free_port() for _ in range(6)]
        self.nodes = [Redis(folder, *options, "--cluster-port", port) for port in bus_ports]
        self.url = self.nodes[-1].url
        for shard, node in enumerate(self.nodes[:3]):
            node.run("CLUSTER SET-CONFIG-EPOCH", shard + 1)
            node.run("CLUSTER ADDSLOTSRANGE", shard * 16_384 // 3, (shard + 1) * 16_384 // 3 - 1)
        for number, node in enumerate(self.nodes):
            for other, bus_port in list(zip(self.nodes, bus_ports, strict=True))[:number]:
                node.run("CLUSTER MEET", "127.0.0.1", other.port, bus_port)
        wait_until(lambda: all(len(node.peers()) == 6 for node in self.nodes), what="the nodes to meet")
        for primary, replica in zip(self.nodes[:3], self.nodes[3:], strict=True):
            replica.run("CLUSTER REPLICATE", primary.run("CLUSTER MYID"))
        self.wait_until_stable()

    def wait_until_stable(self):
        """Wait until every node is up and agrees, and every primary has a replica that could take over."""

        def is_stable(node):
            roles = [flags.split(",")[-1] for flags in node.peers()]
            replication = node.client.info("replication")
            return (
                sorted(roles) == ["master"] * 3 + ["slave"] * 3
                and b"cluster_state:ok" in node.run("CLUSTER INFO")
                and (
                    replication.get("slave0", {}).get("state") == "online"
                    or replication.get("master_link_status") == "up"
                )
            )

        wait_until(lambda: all(map(is_stable, self.nodes)), what="the cluster")

    def shard(self, graph):
        """Return the primary that holds a graph, and its replica."""
        slot = key_slot(graph.encode())
        shards = self.nodes[0].run("CLUSTER SLOTS")
        ports = next([node[1] for node in shard[2:]] for shard in shards if shard[0] <= slot <= shard[1])
        primary = next(node for node in self.nodes if node.port == ports[0])
        replica_port = primary.client.info("replication")["slave0"]["port"]
        return primary, next(node for node in self.nodes if node.port == replica_port)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for node in self.nodes:
            node.kill()

"""Real servers for tests and benchmarks, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import redis

OCGL = [sys.executable, "-P", "-m", "ocgl.cli.main"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=120, what=None):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or condition}"
        time.sleep(0.02)
    return value


class Process:
    """A command that can be stopped and started again. What it prints collects in `log`."""

    def __init__(self, command, log, environment=None):
        self.command, self.log, self.environment = (
            [str(word) for word in command],
            Path(log),
            environment or {},
        )
        self.start()

    def start(self):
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

    def ready(self, path="/readyz"):
        wait_until(lambda: self.answers(path), what=path)
        return self

    def child(self, word):
        """The child of `ocgl serve` whose command has this word: redis-server, api or worker."""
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
    """A durable server of the user's own. Later options win."""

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

    def _listens(self):
        assert self.popen.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

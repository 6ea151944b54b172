"""Runs the Compose file's services as plain processes, so that they can be tested without Docker.

Their volumes become folders, and their addresses become free ports on loopback.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from tests.processes import Process, free_port, program, wait_until

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"


def compose(*overrides, **variables):
    """Return the services of the Compose file, as `docker compose config` resolves them."""
    files = [word for file in (ROOT / "docker-compose.yml", *overrides) for word in ("-f", file)]
    command = [program("docker-compose"), *files, "--env-file", os.devnull, "--profile", "demo", "config"]
    environment = {"PATH": os.environ["PATH"]} | variables
    return json.loads(subprocess.check_output([*command, "--format", "json"], env=environment))["services"]


class Stack:
    """Starts the Compose services one by one, with their files under `folder`."""

    def __init__(self, folder, **variables):
        self.folder, self.services = folder, compose(**variables)
        self.ports = {port: free_port() for port in ("6379", "8000", "9090", "9100")}
        (folder / "bin").mkdir()
        (folder / "bin/ocgl-keys").symlink_to(DOCKER / "keys.sh")
        self.path = os.pathsep.join(
            [str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
        )

    def _root(self, name):
        """Return the folder that stands for a service's file system. It has only the volumes that it mounts."""
        root = self.folder / name
        for mount in self.services[name]["volumes"]:
            if mount["type"] == "volume" and not (target := root / mount["target"][1:]).exists():
                (volume := self.folder / "volumes" / mount["source"]).mkdir(parents=True, exist_ok=True)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(volume)
        return root

    def _local(self, name, text, ports=None):
        """Replace a container's hosts, ports and paths in a text with the local ones."""
        ports = self.ports | (ports or {})
        text = re.sub(r"0\.0\.0\.0|\b(redis|api)(?=:\d)", "127.0.0.1", text.replace("$$", "$"))
        text = re.sub(rf"\b({'|'.join(ports)})\b", lambda port: str(ports[port[0]]), text)
        return re.sub(r"/(keys|data)\b", lambda path: f"{self._root(name)}{path[0]}", text)

    def start(self, name, command=None, ports=None):
        service = self.services[name]
        words = [*(service["entrypoint"] or ()), *(command or service["command"])]
        environment = {
            key: self._local(name, text, ports) for key, text in service.get("environment", {}).items()
        }
        log = self.folder / f"{name}-{len(list(self.folder.iterdir()))}.log"
        return Process([self._local(name, word) for word in words], log, environment | {"PATH": self.path})

    def run(self, name, *command):
        process = self.start(name, command)
        assert process.popen.wait(200) == 0, process.log.read_text()
        return process.log.read_text()

    def healthy(self, name, process, ports=None):
        """Wait for the service's own health check to pass."""
        kind, *words = [self._local(name, word, ports) for word in self.services[name]["healthcheck"]["test"]]
        command = words if kind == "CMD" else ["sh", "-c", *words]

        def passes():
            assert process.popen.poll() is None, process.log.read_text()
            return subprocess.run(command, env={"PATH": self.path}, capture_output=True).returncode == 0

        wait_until(passes, what=f"the health of {name}", pause=0.5)

    def prometheus(self, worker_ports):
        """Start Prometheus, scraping every second, with the workers' addresses in place of their name in DNS."""
        config = yaml.safe_load(self._local("prometheus", (DOCKER / "prometheus/prometheus.yml").read_text()))
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DOCKER / "prometheus" / file) for file in config["rule_files"]]
        (lookup,) = config["scrape_configs"][1].pop("dns_sd_configs")
        assert (lookup["names"], lookup["port"]) == (["worker"], self.ports["9100"])
        config["scrape_configs"][1]["static_configs"] = [
            {"targets": [f"127.0.0.1:{port}" for port in worker_ports]}
        ]
        (file := self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        options = {
            "config.file": file,
            "storage.tsdb.path": self.folder / "series",
            "web.listen-address": f"127.0.0.1:{self.ports['9090']}",
        }
        command = [program("prometheus"), *(f"--{name}={value}" for name, value in options.items())]
        return Process(command, self.folder / "prometheus.log")

import json
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from ocgl.cli.main import app
from tests.docker.stack import DOCKER, compose
from tests.processes import program


def test_compose_pins_its_images_and_publishes_only_on_loopback():
    services = compose()
    for name, service in services.items():
        assert "build" in service or service["image"].partition(":")[2].count(".") == 2
        assert name in ("keys", "demo") or "healthcheck" in service
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(Path(one["source"]).exists() for one in service["volumes"] if one["type"] == "bind")
    assert not services["worker"].keys() & {"ports", "container_name"}  # either would rule out --scale


def test_the_gpu_file_changes_only_the_worker():
    plain, services = compose(), compose(DOCKER / "compose.gpu.yml")
    assert [name for name in services if services[name] != plain[name]] == ["worker"]
    assert services["worker"]["environment"] == plain["worker"]["environment"] | {"OCGL_DEVICE": "cuda"}
    assert services["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_promtool_accepts_the_config_and_the_alerts_tests():
    promtool = program("promtool")
    subprocess.run(
        [promtool, "check", "config", "--syntax-only", DOCKER / "prometheus/prometheus.yml"], check=True
    )
    subprocess.run([promtool, "test", "rules", Path(__file__).with_name("alerts.yml")], check=True)


def test_panels_have_units_descriptions_and_the_provisioned_source():
    provisioned = yaml.safe_load((DOCKER / "grafana/provisioning/datasources/prometheus.yml").read_text())
    for file in (DOCKER / "grafana/dashboards").iterdir():
        for panel in json.loads(file.read_text())["panels"]:
            assert panel["description"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert panel["datasource"]["uid"] == provisioned["datasources"][0]["uid"]


@pytest.mark.parametrize(("variant", "gpus"), [("cpu", None), ("gpu", 1)])
def test_the_manifests_fit_the_kubernetes_schema_and_our_command(variant, gpus):
    built = subprocess.check_output([program("kustomize"), "build", DOCKER / "kubernetes" / variant])
    containers = {}
    for resource in yaml.safe_load_all(built):
        kubernetes_validate.validate(resource, "1.33", strict=True)
        if template := resource["spec"].get("template"):
            (container,) = template["spec"]["containers"]
            assert container.keys() >= {"readinessProbe", "livenessProbe"}
            containers[container["name"]] = container
    for name, option in (("api", "port"), ("worker", "metrics_port")):
        _, command, *options = containers[name]["args"]
        parsed = (
            typer.main.get_command(app)
            .commands[command]
            .make_context(command, [*options, "--redis-url", "-"])
        )
        (port,) = containers[name]["ports"]
        assert parsed.params[option] == port["containerPort"]
        assert containers[name]["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": port["name"]}
    assert containers["worker"]["resources"]["limits"].get("nvidia.com/gpu") == gpus

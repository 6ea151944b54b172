"""`ocgl graphs`: list, show, create, change and delete graphs."""

import json
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

from ocgl.cli.display import note, print_table, progress, some
from ocgl.cli.options import URL, Graph, Json, Url, connect, key_and_value
from ocgl.schema.errors import Refused, quoted

if TYPE_CHECKING:
    from ocgl.client import Client, Status

app = Typer(help="List, show, create, change and delete graphs.", rich_markup_mode=None)

Name = Annotated[str | None, Argument(help="The graph's name, in place of --graph.", show_default=False)]
_OFF = "off"
_FIGURES = {"accuracy": "accuracy", "balanced_accuracy": "balanced", "roc_auc": "ROC AUC"}
_STILL_SECONDS, _WATCH_SECONDS = 3, 30


@app.command("list")
def list_graphs(url: Url = URL, as_json: Json = False) -> None:
    """List the service's graphs."""
    statuses: dict[str, Any] = {}
    with connect(url) as client:
        for name in client.graphs():
            with connect(url, name) as graph:
                statuses[name] = graph.status()
    if as_json:
        print(json.dumps(statuses))
        return
    rows = [["graph", "nodes", "edges", "labelled", "classes", "learner"]]
    for name, status in statuses.items():
        counts = status["nodes"], status["edges"], status["labelled"], len(status["classes"])
        rows.append([name, *(f"{count:,}" for count in counts), status["settings"]["learner"]])
    print_table(rows)


@app.command()
def show(name: Name = None, url: Url = URL, graph: Graph = "default", as_json: Json = False) -> None:
    """Show a graph's settings, size and live quality. --json gives every field."""
    with connect(url, name or graph) as client:
        status = client.status()
    if as_json:
        print(json.dumps(status))
    else:
        print_table(_summary(status))


def _summary(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    kinds = f"{status['labelled']:,} labelled, {status['featureless']:,} without features"
    yield "nodes", f"{status['nodes']:,} ({kinds})"
    yield "edges", f"{status['edges']:,}"
    sizes = sorted(zip(status["classes"], status["class_sizes"], strict=True), key=lambda each: -each[1])
    yield "classes", some(f"{quoted(label)} ({size:,})" for label, size in sizes)
    if isinstance(features := status["features"], int):
        yield "features", f"vectors of {features:,} values"
    else:
        yield "features", some(map(quoted, features or ()))
    if (figures := status["quality"]["overall"])["scored"]:
        known = [name for name in _FIGURES if figures[name] is not None]
        scores = ", ".join(f"{_FIGURES[name]} {figures[name]:.1%}" for name in known)
        yield "on arrival", f"{scores}, of {figures['scored']:,} predictions"
    if status["nodes"]:
        yield "clock", _clock(status["clock"])
    yield from _settings(status["settings"])
    if status["relearning"] is not None:
        yield "new model", f"{status['relearning']:.0%} learned"
    if status["error"]:
        yield "error", status["error"]


def _settings(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    own = {name: settings[name] for name in ("fanout", "seed")} | settings["options"]
    listed = ", ".join(f"{name}={json.dumps(value)}" for name, value in own.items())
    yield "learner", f"{settings['learner']} ({listed})"
    yield "retention", settings["retention"] or _OFF
    default = settings["default_label"]
    yield "default label", f"{quoted(default['label'])} after {default['after']}" if default else _OFF
    if settings["replicas"]:
        yield "replicas", str(settings["replicas"])


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


@app.command("create", help="Create a graph with settings.")
@app.command("set", help="Change a graph's settings. A new model is learned while the old one answers.")
def configure(
    context: Context,
    name: Name = None,
    url: Url = URL,
    graph: Graph = "default",
    learner: Annotated[str | None, Option(help="The learning method.")] = None,
    option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="One of the learner's options; null resets it.")
    ] = None,
    fanout: Annotated[int | None, Option(help="The most neighbours that are read at each hop.")] = None,
    seed: int | None = None,
    retention: Annotated[str | None, Option(help="Delete nodes at this age, such as 180d, or off.")] = None,
    default_label: Annotated[str | None, Option(help="For nodes that get no label in time, or off.")] = None,
    after: Annotated[str | None, Option(help="The age at which they get it, such as 60d.")] = None,
    replicas: Annotated[int | None, Option(help="Further workers that share the graph's queries.")] = None,
) -> None:
    from ocgl.streams.cells import label

    given = {"learner": learner, "fanout": fanout, "seed": seed, "replicas": replicas, "retention": retention}
    settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if retention == _OFF:
        settings["retention"] = None
    if default_label and after:
        settings["default_label"] = {"label": label(default_label), "after": after}
    elif default_label == _OFF:
        settings["default_label"] = None
    elif default_label or after:
        raise Refused("--default-label and --after go together, as in --default-label ok --after 60d.")
    if option:
        settings["options"] = dict(map(key_and_value, option))
    with connect(url, name or graph) as client:
        before = None
        if context.info_name == "create":
            client.create(**settings)
        elif settings:
            before = client.status()
            client.configure(**settings)
        else:
            raise Refused("Give a setting to change; `ocgl graphs set --help` lists them.")
        print_table(_settings(client.status()["settings"]))  # type: ignore[arg-type]
        if before and before["nodes"] and (settings.get("retention") or settings.get("default_label")):
            _print_aging(client, before)


def _print_aging(client: "Client", before: "Status") -> None:
    """The worker ages a graph a part at a time, so this watches until the counts stand still."""
    now = before
    start = changed = time.monotonic()
    with progress("Applying"):
        while (moving := time.monotonic() < changed + _STILL_SECONDS) and changed < start + _WATCH_SECONDS:
            time.sleep(0.1)
            last, now = now, client.status()
            if (last["nodes"], last["labelled"]) != (now["nodes"], now["labelled"]):
                changed = time.monotonic()
    print(
        f"The graph had {before['nodes']:,} nodes and {before['labelled']:,} labels, and now has "
        f"{now['nodes']:,} and {now['labelled']:,}{', still changing' if moving else ''}. "
        f"Ages count back from its clock, {_clock(now['clock'])}."
    )


@app.command()
def rename_class(
    names: Annotated[list[str], Argument(metavar="[GRAPH] OLD NEW", show_default=False)],
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Rename the class OLD, or merge it into NEW if that exists."""
    from ocgl.schema.labels import class_name
    from ocgl.streams.cells import label

    if len(names) not in (2, 3):
        raise Refused("Give the graph and two classes, as in: ocgl graphs rename-class shop chargeback fraud")
    graph, old, new = [graph, *names][-3:]
    with connect(url, graph) as client:
        if class_name(old) not in map(class_name, client.status()["classes"]):
            raise Refused(f"The graph {quoted(graph)} has no class {quoted(old)}.")
        client.rename({old: label(new)})
    note(f"The class {quoted(old)} of the graph {quoted(graph)} is now {quoted(new)}.")


@app.command()
def delete(
    name: Name = None, url: Url = URL, graph: Annotated[str | None, Option(help="The graph's name.")] = None
) -> None:
    """Delete a graph with its model."""
    if not (name := name or graph):
        raise Refused("Name the graph to delete.")
    with connect(url, name) as client:
        client.drop()
    note(f"Deleted the graph {quoted(name)}.")

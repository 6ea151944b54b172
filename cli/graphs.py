"""`ocgl graphs`, `ocgl export` and `ocgl import`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

from ocgl.cli.display import note, print_table, progress
from ocgl.cli.options import URL, Graph, Json, Url, connect, key_and_value
from ocgl.schema.errors import Refused, quoted

app = Typer(help="List, show, create, change and delete graphs.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str | None, Argument(help="The graph's name, in place of --graph.", show_default=False)]
_OFF = "off"
_LISTED = 20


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
    counts = ("nodes", "edges", "labelled")
    rows: list[list[object]] = [["graph", *counts, "classes", "learner"]]
    for name, status in statuses.items():
        rows.append(
            [
                name,
                *(f"{status[count]:,}" for count in counts),
                len(status["classes"]),
                status["settings"]["learner"],
            ]
        )
    print_table(rows)


@app.command()
def show(name: Name = None, url: Url = URL, graph: Graph = "default", as_json: Json = False) -> None:
    """Show a graph's settings, size and live quality."""
    with connect(url, name or graph) as client:
        status = client.status()
    if as_json:
        print(json.dumps(status))
    else:
        print_table(_rows(status))


def _rows(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if isinstance(value, dict) and 0 < len(value) <= _LISTED:
            yield from _rows(value, f"{prefix}{name}.")
        elif isinstance(value, list | dict) and (
            len(value) > _LISTED or any(isinstance(item, list | dict) for item in value)
        ):
            yield prefix + name, f"{len(value):,} entries; see --json"
        else:
            yield prefix + name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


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
    retention: Annotated[
        str | None, Option(help="The age at which a node is deleted, such as 180d, or off.")
    ] = None,
    default_label: Annotated[
        str | None, Option(help="The label of nodes that get none in time, or off.")
    ] = None,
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
        if context.info_name == "create":
            client.create(**settings)
        elif settings:
            client.configure(**settings)
        else:
            raise Refused("Give a setting to change; `ocgl graphs set --help` lists them.")
        print_table(_rows(client.status()["settings"]))  # type: ignore[arg-type]


@app.command()
def rename_class(old: str, new: str, url: Url = URL, graph: Graph = "default") -> None:
    """Rename the class OLD, or merge it into NEW if that exists."""
    from ocgl.schema.labels import class_name
    from ocgl.streams.cells import label

    with connect(url, graph) as client:
        if class_name(old) not in map(class_name, client.status()["classes"]):
            raise Refused(f"The graph {quoted(graph)} has no class {quoted(old)}.")
        client.rename({old: label(new)})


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


def export(file: Path, url: Url = URL, graph: Graph = "default") -> None:
    """Write a graph with its model to one file."""
    with connect(url, graph) as client, progress("Exporting"):
        client.save(file)
    note(f"Wrote the graph {quoted(graph)} to {file} ({file.stat().st_size:,} bytes).")


def restore(file: Path, url: Url = URL, graph: Graph = "default") -> None:
    """Create a graph from a file that `export` wrote."""
    with connect(url, graph) as client, progress("Importing"):
        client.restore(file)
    note(f"Made the graph {quoted(graph)} from {file}.")

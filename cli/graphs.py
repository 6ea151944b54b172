"""`ocgl graphs`: list, show, create, change and delete graphs."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Typer

from ocgl.cli.confirmation import Yes, confirm, confirm_on_terminal, destructive_option, is_large_part
from ocgl.cli.display import counted, note, print_table
from ocgl.cli.graph_summary import clock_text, settings_rows, status_rows
from ocgl.cli.options import URL, Graph, Json, Url, connect, option_groups
from ocgl.cli.settings_options import SettingsOptions
from ocgl.schema.errors import Refused, quoted

if TYPE_CHECKING:
    from ocgl.client import Client

app = Typer(help="List, show, create, change and delete graphs.", rich_markup_mode=None)

Name = Annotated[
    str | None, Argument(help="The graph's name. It can also be given as --graph.", show_default=False)
]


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
    """Show a graph's settings, size and live quality.

    This is a summary. With --json you get every field of the status.
    """
    with connect(url, name or graph) as client:
        status = client.status()
    if as_json:
        print(json.dumps(status))
    else:
        print_table(status_rows(status, client.graph))


@app.command("create", help="Create a graph with the given settings.")
@app.command(
    "set",
    help="Change a graph's settings.\n\nIf that needs a new model, the old one answers until it is learned.",
)
@option_groups
def configure(
    context: Context,
    given: SettingsOptions,
    name: Name = None,
    url: Url = URL,
    graph: Graph = "default",
    yes: Yes = False,
) -> None:
    """Runs both `graphs create` and `graphs set`, which take the same options."""
    settings = given.changes()
    with connect(url, name or graph) as client:
        effects = None
        if context.info_name == "create":
            client.create(**settings)
        elif settings:
            effects = _preview_and_confirm(client, settings, yes)
            if warning := client.configure(**settings).get("warning"):
                note(warning)
        else:
            raise Refused("Give a setting to change; `ocgl graphs set --help` lists them.")
        print_table(settings_rows(client.status()["settings"]))  # type: ignore[arg-type]
    if effects:
        print(effects)


def _preview_and_confirm(client: "Client", settings: dict[str, Any], yes: bool) -> str | None:
    """Returns a sentence on what a new retention or default label does to the stored nodes, if it changes.

    It first asks the user if any node would be deleted, or if many would get the default label.
    """
    status = client.status()
    old: Any = status["settings"]
    changed = [name for name in ("retention", "default_label") if settings.get(name) not in (None, old[name])]
    if not (changed and status["nodes"]):
        return None
    preview = client.preview(**settings)
    expiring = preview["expiring"] if "retention" in changed else 0
    effects = (
        f"Of the graph's {counted(preview['nodes'], 'node')}, this deletes {preview['expiring']:,} and gives "
        f"{preview['defaulting']:,} the default label. Ages count back from its clock, {clock_text(status['clock'])}."
    )
    if expiring or is_large_part(preview["defaulting"], status["labelled"]):
        confirm(effects, yes)
    return effects


@app.command()
def promote(name: Name = None, url: Url = URL, graph: Graph = "default") -> None:
    """Swap a graph's challenger and the model that answers.

    The old model becomes the challenger, so doing this again goes back.
    """
    with connect(url, name or graph) as client:
        reply = client.promote()
    print_table(settings_rows(reply["settings"]))  # type: ignore[arg-type]
    if "warning" in reply:
        note(reply["warning"])


@app.command()
def resume(name: Name = None, url: Url = URL, graph: Graph = "default", yes: Yes = False) -> None:
    """Let a graph's held nodes expire.

    When more than a tenth of a graph would expire at once, the service holds those nodes for you to decide.
    To keep them, set a longer retention first.
    """
    graph = name or graph
    with connect(url, graph) as client:
        held = client.status()["held"]
        if not held:
            note(f"The graph {quoted(graph)} holds no nodes.")
            return
        confirm_on_terminal(
            f"Those of the {held:,} held nodes of {quoted(graph)} that are past the retention will be deleted.",
            yes,
        )
        client.resume()
    note(f"The {held:,} held nodes of the graph {quoted(graph)} now expire like any other.")


@app.command()
def rename_class(
    names: Annotated[
        list[str],
        Argument(
            metavar="[GRAPH] OLD NEW",
            help="The graph's name, unless --graph gives it, and the class's old and new names.",
            show_default=False,
        ),
    ],
    url: Url = URL,
    graph: Graph = "default",
    yes: Yes = False,
) -> None:
    """Rename the class OLD, or merge it into NEW if that exists."""
    from ocgl.schema.labels import class_name
    from ocgl.streams.tables.cells import parse_label

    if len(names) not in (2, 3):
        raise Refused("Give the graph and two classes, as in: ocgl graphs rename-class shop chargeback fraud")
    graph, old, new = names if len(names) == 3 else [graph, *names]
    with connect(url, graph) as client:
        status = client.status()
        sizes = dict(zip(map(class_name, status["classes"]), status["class_sizes"], strict=True))
        source, target = class_name(old), class_name(parse_label(new))
        if source not in sizes:
            raise Refused(f"The graph {quoted(graph)} has no class {quoted(old)}.")
        if target in sizes and target != source:
            confirm(
                f"This merges the {counted(sizes[source], 'label')} of {quoted(source)} into the {sizes[target]:,} of "
                f"{quoted(target)}, which can't be undone.",
                yes,
            )
        client.rename({old: parse_label(new)})
    note(f"The class {quoted(old)} of the graph {quoted(graph)} is now {quoted(new)}.")


@app.command()
def delete(
    name: Name = None,
    url: Url = URL,
    graph: Annotated[str | None, destructive_option(help="The graph's name.")] = None,
    yes: Yes = False,
) -> None:
    """Delete a graph with its model."""
    if not (name := name or graph):
        raise Refused("Name the graph to delete.")
    with connect(url, name) as client:
        confirm_on_terminal(
            f"The graph {quoted(name)} at {client.url} will be deleted, with all that it holds.", yes
        )
        client.drop()
    note(f"Deleted the graph {quoted(name)}.")

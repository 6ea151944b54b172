"""`ocgl graphs`: list, show, create, change and delete graphs."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Typer

from ocgl.cli.confirmation import Yes, confirm, confirm_on_terminal, destructive_option, is_large_part
from ocgl.cli.display import counted, describe_held_nodes, note, print_table, short_list
from ocgl.cli.options import URL, Graph, Json, Url, connect, option_groups
from ocgl.cli.settings_options import OFF, SettingsOptions
from ocgl.schema.errors import Refused, quoted

if TYPE_CHECKING:
    from ocgl.client import Client

app = Typer(help="List, show, create, change and delete graphs.", rich_markup_mode=None)

Name = Annotated[
    str | None, Argument(help="The graph's name. It can also be given as --graph.", show_default=False)
]
_LISTED = 12  # features or link types, which fill about two lines; --json has them all
_UNITS = {"d": 86_400, "h": 3_600, "min": 60}
_METRIC_TITLES = {"accuracy": "accuracy", "balanced_accuracy": "balanced", "roc_auc": "ROC AUC"}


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
        print_table(_status_rows(status, client.graph))


def _status_rows(status: Mapping[str, Any], graph: str) -> Iterator[tuple[str, str]]:
    """Yields the title and the text of each line that `ocgl graphs show` prints."""
    breakdown = f"{status['labelled']:,} labelled, {status['featureless']:,} without features"
    yield "nodes", f"{status['nodes']:,} ({breakdown})"
    if status["held"]:
        yield "held", describe_held_nodes(status["held"], graph)
    yield "edges", f"{status['edges']:,}"
    if status["links"]:
        yield (
            "links",
            short_list((f"{quoted(name)} ({size:,})" for name, size in status["links"].items()), _LISTED),
        )
    sizes = sorted(zip(status["classes"], status["class_sizes"], strict=True), key=lambda each: -each[1])
    yield "classes", short_list(f"{quoted(label)} ({size:,})" for label, size in sizes)
    if isinstance(features := status["features"], int):
        yield "features", f"vectors of {counted(features, 'value')}"
    else:
        described = (f"{quoted(name)} ({kind})" for name, kind in (features or {}).items())
        yield "features", short_list(described, _LISTED)
    if status["quality"]["overall"]["scored"]:
        yield "on arrival", _quality_text(status["quality"])
    if hindsight := status["quality"]["hindsight"]:
        yield "not scored", f"{counted(hindsight, 'prediction')}, made with labels from after the node's time"
    if delay := status["quality"]["label_delay"]:
        yield (
            "label delay",
            f"median {_duration_text(delay['median'])}, 90% within {_duration_text(delay['p90'])}",
        )
    if status["nodes"]:
        yield "clock", _clock_text(status["clock"])
    yield from _settings_rows(status["settings"])
    if len(status["members"]) > 1:
        yield (
            "weights",
            ", ".join(f"{member['learner']} {member['weight']:.2f}" for member in status["members"]),
        )
    if status["relearning"] is not None:
        yield "new model", f"{status['relearning']:.0%} learned"
    if status["drift"]["changes"]:
        yield "drift", _drift_text(status["drift"])
    if drifting := status["inputs"]["drifting"]:
        yield "drifting", short_list(map(quoted, drifting), _LISTED)
    if written_back := status["inputs"]["written_back"]:
        yield (
            "written back",
            f"{short_list(map(quoted, written_back), _LISTED)}: set after the outcome; use --ignore",
        )
    if status["error"]:
        yield "error", status["error"]
    if status["challenger"]:
        yield from _challenger_rows(status["challenger"])


def _quality_text(quality: Mapping[str, Any]) -> str:
    metrics = quality["overall"]
    known = [name for name in _METRIC_TITLES if metrics[name] is not None]
    scores = ", ".join(f"{_METRIC_TITLES[name]} {metrics[name]:.1%}" for name in known)
    return f"{scores}, of {counted(metrics['scored'], 'prediction')}"


def _challenger_rows(challenger: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the lines on how the challenger compares with the model that answers."""
    progress = challenger["relearning"]
    learning = "" if progress is None else f"; it has learned {progress:.0%} of the stored labels"
    yield "challenger is", f"{challenger['verdict']}{learning}"
    if challenger["quality"]["overall"]["scored"]:
        yield "  challenger", _quality_text(challenger["quality"])
        yield "  champion", _quality_text(challenger["champion"])
    if challenger["error"]:
        yield "  error", challenger["error"]


def _model_text(settings: Mapping[str, Any]) -> str:
    """Returns a model's learner with its settings, such as `auto (fanout=10, seed=0)`."""
    learner_settings = {name: settings[name] for name in ("fanout", "seed")} | settings["options"]
    listed = ", ".join(f"{name}={json.dumps(value)}" for name, value in learner_settings.items())
    ignoring = (
        f", ignoring {short_list(map(quoted, settings['ignore']), _LISTED)}" if settings["ignore"] else ""
    )
    return f"{settings['learner']} ({listed}){ignoring}"


def _drift_text(drift: Mapping[str, Any]) -> str:
    """Returns the latest change that the graph has noticed, and how many labels are set aside."""
    change = drift["changes"][-1]
    what = f"{short_list(map(quoted, change['classes']))} changed their meaning"
    if change["kind"] == "unit":
        what = f"the feature {quoted(change['feature'])} was multiplied by about {change['factor']:g}"
    return f"after {change['position']:,} labels, {what}; {drift['set_aside']:,} labels are set aside"


def _settings_rows(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the title and the text of each setting."""
    yield "learner", _model_text(settings)
    if settings["challenger"]:
        yield "challenger", _model_text(settings["challenger"])
    yield "retention", settings["retention"] or OFF
    default = settings["default_label"]
    yield "default label", f"{quoted(default['label'])} after {default['after']}" if default else OFF
    if watch := settings["watch"]:
        yield "watch", f"{quoted(watch['label'])} above {watch['above']:g}"
    if settings["replicas"]:
        yield "replicas", str(settings["replicas"])


def _duration_text(seconds: float) -> str:
    """Returns a duration in the largest unit that it fills, such as `3.3 h`."""
    unit, size = next((each for each in _UNITS.items() if seconds >= each[1]), ("s", 1))
    return f"{seconds / size:,.1f} {unit}"


def _clock_text(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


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
        print_table(_settings_rows(client.status()["settings"]))  # type: ignore[arg-type]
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
        f"{preview['defaulting']:,} the default label. Ages count back from its clock, {_clock_text(status['clock'])}."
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
    print_table(_settings_rows(reply["settings"]))  # type: ignore[arg-type]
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

"""Declares the options that several commands share, and connects to the service that they name."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import orjson
from typer import Argument, Option

from ocgl.cli.confirmation import destructive_option
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.client import Client, Status

URL = "http://127.0.0.1:8000"
Url = Annotated[str, Option(help="The service's address. Its key, if it has one, is read from OCGL_API_KEY.")]
Graph = Annotated[str, Option(help="The graph's name.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
TablePath = Annotated[
    str,
    Argument(
        help="A CSV, TSV, Excel, Parquet or JSON Lines file, which may be gzipped, or a folder of Parquet files. "
        "Use - for standard input."
    ),
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the models run.")]
NotPredictions = Annotated[
    bool,
    destructive_option(
        "--not-predictions",
        help="Read the file as an ordinary table, although it looks like the output of `ocgl predict`.",
    ),
]


def connect(url: str, graph: str = "default") -> "Client":
    """Returns a client of the service. The import waits until now, since it brings in NumPy."""
    from ocgl.client import Client

    return Client(url, graph)


def status_if_exists(client: "Client") -> "Status | None":
    """Returns the status of the client's graph, or None if the service has no such graph."""
    return client.status() if client.graph in client.graphs() else None


def option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command that has dataclasses, such as `TableOptions`, among its parameters.

    Typer builds a command's options from its signature. So the signature is rewritten to have one option for each
    of their fields, and the wrapper gathers the values again. A field keeps its default if the command itself, or an
    earlier group, has an option of that name.
    """
    signature = inspect.signature(command)
    types = {name: each.annotation for name, each in signature.parameters.items()}
    groups: dict[str, list[str]] = {name: [] for name in types if dataclasses.is_dataclass(types[name])}
    parameters = {name: each for name, each in signature.parameters.items() if name not in groups}
    for group, names in groups.items():
        for field in dataclasses.fields(types[group]):
            if field.name not in parameters:
                names.append(field.name)
                parameters[field.name] = _as_parameter(field)

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        for group, names in groups.items():
            given[group] = types[group](**{name: given.pop(name) for name in names})
        command(**given)

    wrapper.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    wrapper.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return wrapper


def _as_parameter(field: dataclasses.Field) -> inspect.Parameter:
    """Returns a field as a command's parameter. Its option is in its type, or is made from its metadata's `help`."""
    annotation: Any = Annotated[field.type, _option_of(field)] if field.metadata else field.type
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation
    )


def table_option(name: str) -> Any:
    """Returns the option for one field of `TableOptions`, for a command that takes only some of them."""
    return _option_of(TableOptions.__dataclass_fields__[name])


def _option_of(field: dataclasses.Field) -> Any:
    help_text = field.metadata["help"]
    return Option(
        f"--{field.name.replace('_', '-')}", help=help_text, show_default="[default" not in help_text
    )


def parse_learner_option(text: str) -> tuple[str, Any]:
    """Splits the `KEY=VALUE` of an `--option`. The value is read as JSON if it is JSON, and else as text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise Refused(f"--option takes KEY=VALUE, as in lr=0.001, not {quoted(text)}.")
    try:
        return key, orjson.loads(value)
    except ValueError:
        return key, value

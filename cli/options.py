"""The options that several commands share, and the client that they name."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import orjson
from typer import Argument, Option

from ocgl.cli.consent import typed_option
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.client import Client, Status

URL = "http://127.0.0.1:8000"
Url = Annotated[str, Option(help="The service. Its key, if it has one, is read from OCGL_API_KEY.")]
Graph = Annotated[str, Option(help="The graph's name.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
TableFile = Annotated[str, Argument(help="CSV, TSV, Parquet or JSON Lines, also gzipped; - for stdin.")]
NotPredictions = Annotated[
    bool, typed_option("--not-predictions", help="The file only looks like a sheet that `predict` printed.")
]


def connect(url: str, graph: str = "default") -> "Client":
    from ocgl.client import Client

    return Client(url, graph)


def status_if_there(client: "Client") -> "Status | None":
    return client.status() if client.graph in client.graphs() else None


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Turns the command's parameter `reading` into one option for each field of `TableOptions`."""
    fields, signature = dataclasses.fields(TableOptions), inspect.signature(command)

    @functools.wraps(command)
    def with_reading(**given: Any) -> None:
        command(reading=TableOptions(**{field.name: given.pop(field.name) for field in fields}), **given)

    parameters = [parameter for name, parameter in signature.parameters.items() if name != "reading"]
    for field in fields:
        option = Option(help=field.metadata["help"], show_default="[default" not in field.metadata["help"])
        kind, annotation = inspect.Parameter.KEYWORD_ONLY, Annotated[field.type, option]
        parameters.append(inspect.Parameter(field.name, kind, default=field.default, annotation=annotation))
    with_reading.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_reading.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_reading


def key_and_value(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise Refused(f"--option takes KEY=VALUE, as in lr=0.001, not {quoted(text)}.")
    try:
        return key, orjson.loads(value)
    except ValueError:
        return key, value

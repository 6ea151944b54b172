"""`ocgl alerts`: prints the alerts that a graph's setting `watch` has raised."""

import json
from typing import Annotated

from typer import Option

from ocgl.cli.display import note
from ocgl.cli.options import URL, Graph, Url, connect
from ocgl.schema.errors import Refused

_BAD_CURSOR = (410, 422)  # the statuses after which the same cursor would only be refused again


def alerts(
    url: Url = URL,
    graph: Graph = "default",
    # A variable OCGL_AFTER would be the age of `graphs set --after` too.
    after: Annotated[
        str | None,
        Option(
            metavar="CURSOR",
            allow_from_autoenv=False,
            help="Start after the alert with this cursor.  [default: at the oldest that is kept]",
        ),
    ] = None,
    follow: Annotated[
        bool, Option("--follow", help="Go on to print new alerts as they come, and wait out any outage.")
    ] = False,
) -> None:
    """Print a graph's alerts as JSON lines, oldest first."""
    with connect(url, graph) as client:
        if not client.status()["settings"]["watch"]:  # type: ignore[index]
            note(f"This graph watches no label; see `ocgl graphs set {graph} --watch LABEL --above 0.2`.")
        try:
            for alert in client.alerts(after, follow=follow):
                print(json.dumps(alert), flush=True)
                after = alert["cursor"]
        except (Refused, OSError) as error:
            if after and not (isinstance(error, Refused) and error.status in _BAD_CURSOR):
                note(f"To go on from here, give --after {after}")
            raise

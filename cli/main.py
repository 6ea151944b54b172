"""The `ocgl` command. Each command imports what is heavy only when it runs."""

import sys

import typer

from ocgl.cli import demo, evaluate, graphs, load, predict, replay, serve
from ocgl.schema.errors import Refused

app = typer.Typer(
    help="Classify the nodes of a graph while it is still arriving.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo.demo, serve.serve, serve.api, serve.worker, load.load, predict.predict, replay.replay):
    app.command()(command)
app.command()(evaluate.evaluate)
app.command()(demo.sample)
app.add_typer(graphs.app, name="graphs")
app.command()(graphs.export)
app.command("import")(graphs.restore)


def _read_environment(command: object) -> None:
    """Every option can also be set as OCGL_<OPTION>, under the same name in every command."""
    for parameter in getattr(command, "params", ()):
        if parameter.opts[0].startswith("--"):
            parameter.envvar = "OCGL_" + parameter.opts[0][2:].upper().replace("-", "_")
    for child in getattr(command, "commands", {}).values():
        _read_environment(child)


def main() -> None:
    command = typer.main.get_command(app)
    _read_environment(command)
    try:
        command(prog_name="ocgl")
    except Refused as refusal:
        sys.exit(f"ocgl: {refusal.detail}")
    except OSError as error:
        sys.exit(f"ocgl: {error}")


if __name__ == "__main__":
    main()

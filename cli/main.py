"""The entry point of the `ocgl` command. It registers the commands, and reports their errors."""

import os
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ocgl.cli import (
    alerts,
    demo,
    evaluate,
    export,
    graphs,
    label,
    load,
    predict,
    purge,
    replay,
    review,
    sample,
    serve,
)
from ocgl.cli.display import note
from ocgl.schema.errors import Refused

# Torch's idle threads spin, so on a busy machine a large pool stalls itself, the API and Redis.
_CORES_PER_THREAD = 4
_MAX_THREADS = 4

app = typer.Typer(
    help="Classify the nodes of a graph while it is still arriving.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class _Command(TyperCommand):
    """A command that refuses a second value for an option that takes one. Typer would drop the first silently."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for parameter, times in Counter(given).items():
            if times > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                raise Refused(f"{parameter.opts[0]} takes one value, and was given {times} times; keep one.")
        return super().parse_args(ctx, args)


def _print_help_if_no_command(context: typer.Context) -> None:
    """Prints the help when `ocgl` or `ocgl graphs` is run without a command."""
    if not context.invoked_subcommand:
        print(context.get_help())


@app.callback(invoke_without_command=True)
def _global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", is_eager=True, help="Show the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"ocgl {metadata.version('ocgl')}")
        raise typer.Exit
    _print_help_if_no_command(context)


for command in (demo.demo, serve.serve, serve.api, serve.worker, load.load, label.label, predict.predict):
    app.command()(command)
app.command()(label.revert)
app.command()(review.review)
app.command()(alerts.alerts)
app.command()(replay.replay)
app.command()(evaluate.evaluate)
app.command()(sample.sample)
app.add_typer(graphs.app, name="graphs", callback=_print_help_if_no_command, invoke_without_command=True)
app.command()(export.export)
app.command("import")(export.restore)
app.command()(purge.purge)
for registered in (*app.registered_commands, *graphs.app.registered_commands):
    registered.cls = _Command


def _read_environment(command: object) -> None:
    """Lets each option be set as OCGL_<OPTION>, except those that `destructive_option` declared."""
    for parameter in getattr(command, "params", ()):
        if parameter.opts[0].startswith("--") and parameter.allow_from_autoenv and not parameter.is_eager:
            parameter.envvar = "OCGL_" + parameter.opts[0][2:].upper().replace("-", "_")
    for child in getattr(command, "commands", {}).values():
        _read_environment(child)


def main() -> None:
    """Runs the command that `sys.argv` names. A user's mistake ends as one line, without a traceback."""
    threads = min(max((os.cpu_count() or 1) // _CORES_PER_THREAD, 1), _MAX_THREADS)
    os.environ["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS") or str(threads)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    command = typer.main.get_command(app)
    _read_environment(command)
    try:
        sys.exit(command(prog_name="ocgl", standalone_mode=False))
    except typer.TyperException as mistake:
        context = getattr(mistake, "ctx", None)
        cause = " ".join(mistake.format_message().split())
        note(f"ocgl: {cause} (see `{context.command_path if context else 'ocgl'} --help`)")
        sys.exit(mistake.exit_code)
    except Refused as refusal:
        missing = refusal.detail.startswith("There is no graph")
        sys.exit(f"ocgl: {refusal.detail}{' To use another, give --graph NAME.' * missing}")
    except OSError as error:
        sys.exit(f"ocgl: {error}")


if __name__ == "__main__":
    main()

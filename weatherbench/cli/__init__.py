"""The command line. Each command imports what it needs only when it runs, so that `--help` is instant."""

import logging
import sys
from importlib import import_module
from typing import Any

import click

from weatherbench import __version__
from weatherbench.cli.guards import reject_external_exits, reject_repeated_options
from weatherbench.errors import UserError
from weatherbench.memory import keep_freed_memory, raise_gc_thresholds
from weatherbench.utils.out_of_memory import report_out_of_memory

# Each command is the `command` of one module here.
COMMAND_MODULES = {
    "demo": "demo",
    "list": "list_entries",
    "preview": "preview",
    "generate": "generate",
    "verify": "verify",
    "train": "train",
    "eval": "evaluate",
    "predict": "predict",
    "experiment": "experiment",
    "sweep": "sweep",
    "score": "score",
    "compare": "compare",
    "transfer": "transfer",
    "report": "report",
    "figure": "figure",
    "leaderboard": "leaderboard",
    "export": "export",
}


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up each time: a progress bar replaces stderr


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{COMMAND_MODULES[cmd_name]}").command if cmd_name in COMMAND_MODULES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command:
            reject_repeated_options(command, click.Context(command, ctx, name), arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with reject_external_exits(), report_out_of_memory("this command", "Lower --workers or --batch-size."):
                return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="weatherbench")
def main() -> None:
    """How object detectors hold up in bad weather, and whether a preprocessor really helps."""
    keep_freed_memory()
    raise_gc_thresholds()
    logger = logging.getLogger("weatherbench")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)

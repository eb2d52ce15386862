"""Printing of results on stdout."""

import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

import click

import weatherbench


def echo_json(content: object) -> None:
    """Print `content` as indented JSON."""
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(content), indent=1))


def echo_record(record: "weatherbench.Record", as_json: bool) -> None:
    """Print `record` as JSON if `as_json`, and as a table otherwise."""
    from weatherbench.reports.terminal import format_record

    if as_json:
        echo_json(record)
    else:
        click.echo(format_record(record))


def echo_error_types(run: "weatherbench.Run") -> None:
    """Print the AP that `run` loses to each type of error, if it has predictions and objects."""
    from weatherbench.reports.error_tables import format_error_types

    if error_table := format_error_types(run):
        click.echo(f"\n{error_table}")


def redirect_prints_to_stderr() -> AbstractContextManager[Any]:
    """Keep what a plug-in or a library prints out of the results on stdout."""
    return redirect_stdout(sys.stderr)

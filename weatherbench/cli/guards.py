"""Checks that apply to every command: no option value is dropped, and only weatherbench sets the exit status."""

import contextlib
import os
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import click

from weatherbench.errors import UserError

_INTERNAL_PATH_PREFIXES = (
    f"{Path(__file__).parents[1]}{os.sep}",
    f"{Path(click.__file__).parent}{os.sep}",
    contextlib.__file__,
)
_exit_immediately = os._exit


def reject_repeated_options(command: click.Command, context: click.Context, arguments: list[str]) -> None:
    """Raise UsageError if `arguments` repeat a single-value option of `command` or of its subcommand.

    click would keep the last value and drop the others.
    """
    try:
        _, remaining, parameters = command.make_parser(context).parse_args(list(arguments))
    except click.UsageError:
        return  # click reports it when it parses the arguments itself
    for option, count in Counter(parameters).items():
        if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag or option.count):
            raise click.UsageError(f"{option.opts[0]} takes one value, but is given {count} times.", context)
    if isinstance(command, click.Group) and remaining and (subcommand := command.get_command(context, remaining[0])):
        reject_repeated_options(subcommand, click.Context(subcommand, context, remaining[0]), remaining[1:])


@contextmanager
def reject_external_exits() -> Iterator[None]:
    """Turn an exit from a plug-in or a library into status 1: `sys.exit`, click's `Exit` and `os._exit`.

    After a failure `os._exit` stays replaced, so that an `atexit` handler cannot turn the status into 0.
    """
    os._exit = partial(_exit_with_error, os.getpid())
    try:
        yield
    except (SystemExit, click.exceptions.Exit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        if external_frames := [frame for frame in frames if not frame.filename.startswith(_INTERNAL_PATH_PREFIXES)]:
            location = f"{external_frames[-1].filename}, line {external_frames[-1].lineno}"
            raise UserError(f"{location} ended the process with {error!r} before the command finished.") from error
        raise
    os._exit = _exit_immediately


def _exit_with_error(command_pid: int, status: int) -> NoReturn:
    if os.getpid() != command_pid:  # a forked child, such as a multiprocessing worker, always ends this way
        _exit_immediately(status)
    caller = traceback.extract_stack(limit=2)[0]
    with suppress(OSError, ValueError):
        message = f"Error: {caller.filename}, line {caller.lineno} ended the process with os._exit({status})."
        print(message, file=sys.stderr, flush=True)
    _exit_immediately(1)

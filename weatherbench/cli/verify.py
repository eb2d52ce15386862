from pathlib import Path

import click

import weatherbench
from weatherbench.cli import options


@click.command("verify")
@click.argument("suite_dir", type=options.PATH)
def command(suite_dir: Path) -> None:
    """Check every file of a stored suite against its manifest."""
    errors = weatherbench.verify(suite_dir)
    for name, error in errors.items():
        click.echo(f"{error}: {name}")
    if errors:
        raise click.ClickException(
            f"{len(errors):,} of the files in {suite_dir} differ from its manifest. "
            "The same `weatherbench generate` command restores missing and changed ones; move extra ones out."
        )
    click.echo(f"{suite_dir} is whole.")

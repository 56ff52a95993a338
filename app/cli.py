"""The `metabound-server` command."""

import gc
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import click

from app.owner import header_file, owner_token
from app.settings import read_settings
from models.common import checked_text
from services.errors import Problem, SetupError
from services.storage import tokens
from services.storage.database import Database


@contextmanager
def migrated_database() -> Iterator[Database]:
    from services.storage.migrate import migrate

    with closing(Database(read_settings().database_url)) as database:
        migrate(database)
        yield database


@click.group()
@click.version_option(package_name="metabound-server")
def commands() -> None:
    """Generalization bounds for meta-learning, as a service.

    METABOUND_DATABASE_URL chooses the database; the default is a SQLite file in your data folder.
    """


@commands.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1")
@click.option("--port", default=8000, help="0 takes any free port.")
@click.option("--workers", default=1, type=click.IntRange(1), help="Server processes.")
@click.option("--demo", is_flag=True, help="Load a small real sweep.")
def serve(host: str, port: int, workers: int, demo: bool) -> None:
    """Migrate the database and serve."""
    gc.disable()  # until the server runs: collecting would take a quarter of the start
    from app import serve as server
    from app.demo import load_demo

    settings = read_settings()
    if settings.dask_address and not find_spec("distributed"):
        raise SetupError("METABOUND_DASK_ADDRESS is set. Install the server with its dask extra.")
    with server.listen(host, port) as listener:
        with migrated_database() as database:
            database.prefer_write_ahead_log()
            if demo:
                load_demo(database)
        click.echo(server.greeting(settings, listener))
        server.serve(listener, workers)


@commands.group(invoke_without_command=True)
@click.option("--header-file", "as_file", is_flag=True, help="Print a path for `curl -H @PATH`.")
@click.pass_context
def token(context: click.Context, as_file: bool) -> None:
    """Print the owner's token, or manage named ones."""
    if context.invoked_subcommand is None:
        click.echo((header_file if as_file else owner_token)(read_settings()))


@token.command(context_settings={"show_default": True})
@click.argument("name", type=checked_text)
@click.option("--scope", type=click.Choice(["read", "write"]), default="read")
def create(name: str, scope: tokens.TokenScope) -> None:
    """Make a named token and print it, this once."""
    with migrated_database() as database:
        click.echo(tokens.create_token(database, name, scope))


@token.command("list")
def list_tokens() -> None:
    """List the named tokens."""
    with migrated_database() as database:
        for name, scope, made in tokens.list_tokens(database):
            click.echo(f"{scope:5}  {made:%Y-%m-%d}  {name}")


@token.command()
@click.argument("name", type=checked_text)
def revoke(name: str) -> None:
    """End a named token, and its browser sessions, at once."""
    with migrated_database() as database:
        tokens.revoke_token(database, name)


@commands.command()
@click.argument("file", type=click.Path(path_type=Path))
def backup(file: Path) -> None:
    """Copy the whole database, as of one moment, to a new FILE."""
    from services.storage.backup import back_up

    with migrated_database() as database:
        back_up(database, file)


@commands.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Fill an empty database, of either kind, from a backup FILE."""
    from services.storage import backup

    with migrated_database() as database:
        backup.restore(file, database)


def main() -> None:
    os.umask(0o077)  # databases and backups are private wherever they are put
    try:
        commands(prog_name="metabound-server")
    except (SetupError, Problem, OSError) as error:
        raise SystemExit(f"Error: {error} {getattr(error, 'fix', None) or ''}".strip()) from None


if __name__ == "__main__":
    main()

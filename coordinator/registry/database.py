"""Opens the database, brings its schema up to date, and gives out transactions."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

import alembic.command
import alembic.config
import alembic.util
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError, OperationalError
from sqlalchemy.orm import Session

from potluck.errors import PotluckError, StorageError


class Database:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        """Read only, it is not migrated, and must be up to date."""
        url = URL.create("sqlite", database=str(path))
        if read_only:
            url = url.set(database=path.absolute().as_uri(), query={"mode": "ro", "uri": "true"})
        self.engine = create_engine(url, hide_parameters=True)
        event.listen(self.engine, "connect", _configure_reader if read_only else _configure)
        # Python's driver would leave reads and schema changes outside of transactions.
        event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        self._writer = threading.Lock()
        config = alembic.config.Config()
        config.set_main_option("script_location", "coordinator.registry:migrations")
        try:
            with self.engine.begin() as connection:
                config.attributes["connection"] = connection
                if read_only:
                    _check_current(connection, config)
                else:
                    alembic.command.upgrade(config, "head")
        except alembic.util.CommandError:
            raise PotluckError(f"{path} was written by a newer Potluck. Upgrade this one.") from None
        except DatabaseError as error:
            raise PotluckError(
                f"cannot open {path}: {error.orig}. Check the disk, or restore a backup."
            ) from None

    @contextlib.contextmanager
    def reading(self) -> Iterator[Session]:
        try:
            with Session(self.engine, expire_on_commit=False) as session, session.begin():
                yield session
        except OperationalError as error:
            raise StorageError(f"the registry cannot be used: {error.orig}") from None

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        with self._writer, self.reading() as session:
            yield session

    def copy_to(self, path: Path) -> None:
        """The registry as of one moment. Writers are not held up."""
        with contextlib.closing(self.engine.raw_connection()) as connection:
            try:
                connection.cursor().execute("VACUUM INTO ?", (str(path),))
            except sqlite3.OperationalError as error:
                raise StorageError(f"the registry cannot be copied: {error}") from None

    def close(self) -> None:
        self.engine.dispose()


def _check_current(connection: Connection, config: alembic.config.Config) -> None:
    scripts, revision = (
        ScriptDirectory.from_config(config),
        MigrationContext.configure(connection).get_current_revision(),
    )
    if revision != scripts.get_current_head():
        scripts.get_revision(revision or "base")  # fails for one from the future
        raise PotluckError(
            "the registry is from an older Potluck. Run `coordinator serve` once to upgrade it."
        )


def _configure_reader(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None
    # With `synchronous` below FULL, a power cut could take back an update that was acknowledged.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")

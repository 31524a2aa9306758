"""The registry on a PostgreSQL server, which one coordinator leads at a time.

Every write goes through the one connection that holds the leader's lock. So a coordinator that has lost
the lock cannot write, even before it has noticed.
"""

import secrets
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, text, update

from coordinator.registry.tables import MetadataRow
from potluck.errors import OutageError, PotluckError, StorageError, first_line

DEPOSED = "another coordinator has taken over the database while this one was cut off from it"
_READ_ONLY = "25006"
_LOCK = int.from_bytes(b"potluck")
# Both ends give up on a silent link within half a minute. That frees the lock of a machine that has died.
_CLIENT = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "client_encoding": "utf8",
}
_SERVER = (
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; "
    "SET tcp_user_timeout = 25000; SET synchronous_commit = on; SET LOCAL lock_timeout = '3s'"
)
_END_OWN_GHOST = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE application_name = %s AND pid <> pg_backend_pid()"
)


class Postgres:
    advice = "Check --database, and that the server is up."

    def __init__(self, url: URL, *, read_only: bool) -> None:
        self.name = f"postgresql://{url.host or ''}{f':{url.port}' if url.port else ''}/{url.database or ''}"
        self.deposed = self._claimed = False
        self._leader = f"potluck-{secrets.token_hex(8)}"
        self.reader = self.writer = _engine(
            url,
            "potluck",
            max_overflow=15,
            isolation_level="REPEATABLE READ",
            execution_options={"postgresql_readonly": True},
        )
        if not read_only:
            primary = url.update_query_dict({"target_session_attrs": "read-write"})
            self.writer = _engine(primary, self._leader, pool_size=1, max_overflow=0)
            event.listen(self.writer, "connect", self._on_connect)

    def claim(self, connection: Connection) -> None:
        connection.execute(update(MetadataRow).values(leader=self._leader))
        self._claimed = True

    def after_copy(self, connection: Connection) -> None:
        counter = "pg_get_serial_sequence('connections', 'id')"
        connection.execute(text(f"SELECT setval({counter}, max(id)) FROM connections"))

    def passing(self, error: Exception) -> StorageError | None:
        if getattr(getattr(error, "orig", None), "sqlstate", None) == _READ_ONLY:
            self.writer.dispose()  # it is a standby now; the next connection may find its heir
        elif not isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError):
            return None
        return OutageError("database", cause_of(error))

    def close(self) -> None:
        self.reader.dispose()
        self.writer.dispose()

    def _on_connect(self, connection: Any, _record: object) -> None:
        try:
            if self.deposed or not self._lead(connection):
                self.deposed = self._claimed
                if self.deposed:
                    raise OutageError("database", DEPOSED)
                raise PotluckError(
                    f"another coordinator is using {self.name}. Stop it first. "
                    "If its machine has died, the database lets go of it within half a minute."
                )
            connection.commit()
        except BaseException:
            connection.close()
            raise

    def _lead(self, connection: Any) -> bool:
        from psycopg.errors import LockNotAvailable

        connection.execute(_SERVER)
        connection.execute(_END_OWN_GHOST, [self._leader])  # the server may not know yet that it was cut
        try:
            connection.execute("SELECT pg_advisory_lock(%s)", [_LOCK])
        except LockNotAvailable:
            return False
        if not self._claimed:
            return True
        # If another has led in between, what this one has in memory is out of date.
        return bool(connection.execute("SELECT leader FROM custody").fetchone() == (self._leader,))


def cause_of(error: Exception) -> str:
    line = first_line(getattr(error, "orig", None) or error)
    return line.rpartition("failed: ")[2].removeprefix("FATAL:").strip().rstrip(".")


def _engine(url: URL, application: str, **options: Any) -> Engine:
    settings = {key: value for key, value in _CLIENT.items() if key not in url.query}
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={**settings, "application_name": application},
            hide_parameters=True,
            pool_pre_ping=True,
            **options,
        )
    except ImportError:
        raise PotluckError("PostgreSQL needs an extra: pip install 'potluck-train[postgres]'.") from None

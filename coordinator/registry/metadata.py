"""The registry as a whole: which store and which key are its own, and copies of it."""

from sqlalchemy import insert, select, update

from coordinator.registry.database import Database
from coordinator.registry.tables import DeviceRow, HeartbeatRow, InviteRow, JobRow, MetadataRow, Table

_ROWS_AT_ONCE = 2000


class Metadata:
    def __init__(self, database: Database) -> None:
        self._database = database

    def label(self) -> str | None:
        with self._database.reading() as session:
            return session.scalar(select(MetadataRow.label))

    def set_label(self, label: str) -> None:
        with self._database.writing() as session:
            session.execute(update(MetadataRow).values(label=label))

    def pin(self) -> str | None:
        with self._database.reading() as session:
            return session.scalar(select(MetadataRow.pin))

    def set_pin(self, pin: str) -> None:
        with self._database.writing() as session:
            session.execute(update(MetadataRow).values(pin=pin))

    def confirm_lead(self) -> None:
        with self._database.writing() as session:
            session.execute(select(MetadataRow.id))

    def is_empty(self) -> bool:
        with self._database.reading() as session:
            return not any(session.scalar(select(row.id).limit(1)) for row in (JobRow, DeviceRow, InviteRow))

    def copy_from(self, source: Database, label: str | None) -> None:
        """All of `source` as of one moment, or nothing. Its writers are not held up."""
        own = MetadataRow.__tablename__, HeartbeatRow.__tablename__
        with source.reading() as old, self._database.writing() as new:
            for table in (table for table in Table.metadata.sorted_tables if table.name not in own):
                rows = old.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE)).mappings()
                for batch in rows.partitions():
                    new.execute(insert(table), [dict(row) for row in batch])
            new.execute(update(MetadataRow).values(label=label, pin=old.scalar(select(MetadataRow.pin))))
            self._database.backend.after_copy(new.connection())

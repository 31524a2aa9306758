"""A disk that refuses one write of this process."""

import contextlib
import errno
import os
import sqlite3

import sqlalchemy


class Disk:
    """`refuse(n)` lets so many renames, syncs and SQL writes through, and fails the next."""

    def __init__(self, monkeypatch):
        self._left, self.refused = None, 0
        for name in ("replace", "fsync"):
            monkeypatch.setattr(os, name, self._guarded(getattr(os, name)))

    def refuse(self, after):
        self._left = after

    @contextlib.contextmanager
    def under_sqlite(self):
        def before(_connection, _cursor, statement, *_):
            if statement.startswith(("INSERT", "UPDATE", "DELETE")) and self._due():
                full = sqlite3.OperationalError("database or disk is full")
                raise sqlalchemy.exc.OperationalError(statement, None, full)

        sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", before)
        yield
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", before)

    def _due(self):
        due, self._left = self._left == 0, self._left - 1 if self._left else None
        self.refused += due
        return due

    def _guarded(self, real):
        def call(*arguments):
            if self._due():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        return call

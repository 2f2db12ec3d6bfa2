"""A store in one SQLite file, which several processes may share."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from proxy.config import ConfigError

from .backend import ENTRY_OVERHEAD, FORMAT, WAIT_SECONDS, Bounds, Key, Kind

_APPLICATION_ID = int.from_bytes(b"cmnd")
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (kind TEXT, key BLOB, value BLOB, written REAL, PRIMARY KEY (kind, key));
CREATE INDEX IF NOT EXISTS by_age ON entries (kind, written);
CREATE TABLE IF NOT EXISTS totals (kind TEXT PRIMARY KEY, bytes INTEGER);
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries BEGIN
  INSERT INTO totals VALUES (new.kind, length(new.value) + {ENTRY_OVERHEAD})
  ON CONFLICT (kind) DO UPDATE SET bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries BEGIN
  UPDATE totals SET bytes = bytes - length(old.value) - {ENTRY_OVERHEAD} WHERE kind = old.kind;
END;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""

_Identity = tuple[int, int] | None


class SqliteBackend:
    """Raises ConfigError if the file cannot be made, is not ours or is too new, and then leaves it as it is."""

    def __init__(self, path: Path, bounds: Mapping[Kind, Bounds]) -> None:
        self.label = str(path)
        self._path = path
        self._bounds = bounds
        self._idle: list[tuple[sqlite3.Connection, _Identity]] = []
        self._claimed: _Identity = None
        self._lock = threading.Lock()
        try:
            with suppress(sqlite3.OperationalError), self._connection():  # locked or full, which may pass
                pass
        except OSError as error:
            raise ConfigError(f"store: {path}: {error.strerror}") from None
        except sqlite3.DatabaseError:
            raise ConfigError(f"store: {path} is damaged; move it away to start with an empty one") from None

    def get(self, keys: Sequence[Key]) -> list[bytes | None]:
        query, now = "SELECT value FROM entries WHERE kind = ? AND key = ? AND written >= ?", time.time()
        with self._connection() as db:
            rows = [db.execute(query, (kind, key, now - self._bounds[kind].max_age)).fetchone() for kind, key in keys]
        return [row and row[0] for row in rows]

    def put(self, entries: Mapping[Key, bytes | None]) -> None:
        now = time.time()
        rows = [(*key, value, now) for key, value in entries.items() if self._bounds[key[0]].admit(value)]
        with self._connection() as db, db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany("DELETE FROM entries WHERE kind = ? AND key = ?", entries)
            db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)
            for kind, bounds in self._bounds.items():
                db.execute("DELETE FROM entries WHERE kind = ? AND written < ?", (kind, now - bounds.max_age))
                oldest = "SELECT rowid FROM entries WHERE kind = ? ORDER BY written, rowid LIMIT 1"
                while _used(db, kind) > bounds.max_bytes:
                    if not db.execute(f"DELETE FROM entries WHERE rowid = ({oldest})", (kind,)).rowcount:
                        break

    def items(self, kind: Kind) -> list[tuple[bytes, bytes]]:
        since = time.time() - self._bounds[kind].max_age
        with self._connection() as db:
            return db.execute(
                "SELECT key, value FROM entries WHERE kind = ? AND written >= ?", (kind, since)
            ).fetchall()

    def used(self, kind: Kind) -> int:
        with self._connection() as db:
            return _used(db, kind)

    def clear(self, kind: Kind) -> None:
        with self._connection() as db:
            db.execute("DELETE FROM entries WHERE kind = ?", (kind,))
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # or the text would linger in the log

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[0].close()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """One that fails is not used again, nor is one to a file that has been removed or replaced."""
        with self._lock:
            identity = _identity(self._path)
            while self._idle and self._idle[-1][1] != identity:
                self._idle.pop()[0].close()
            if identity is None or identity != self._claimed:
                self._claimed = None  # the next file may get the same number
                _claim(self._path)
                identity = self._claimed = _identity(self._path)
            idle = self._idle.pop()[0] if self._idle else None
        db = idle or self._connect()
        try:
            yield db
        except BaseException:
            db.close()
            raise
        with self._lock:
            self._idle.append((db, identity))

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            _check_version(self._path, version)
            if not version:
                db.executescript(_SCHEMA)
            # A reader then never waits for a writer, and a write survives the end of the process.
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;")
        except BaseException:
            db.close()
            raise
        return db


def _identity(path: Path) -> _Identity:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_dev, found.st_ino


def _claim(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.resolve().touch(0o600, exist_ok=False)
    if not (path.is_file() and os.access(path, os.R_OK | os.W_OK)):
        raise ConfigError(f"store: {path} is not a file that chatmend can read and write")
    if not path.stat().st_size:
        path.chmod(0o600)
        return
    owner, version = _stamp(path)
    if owner != _APPLICATION_ID:
        raise ConfigError(f"store: {path} is not a chatmend store, and was left as it is; name another file")
    _check_version(path, version)


def _stamp(path: Path) -> tuple[int, int]:
    """Opened as usual, SQLite may change a file. Opened without SQLite, closing it would drop this process's locks."""
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as db:
        try:
            owner, version = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            return 0, 0
    return owner, version


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT:
        raise ConfigError(f"store: {path} is in format {version}, which needs a newer chatmend; it was left as it is")


def _used(db: sqlite3.Connection, kind: Kind) -> int:
    row = db.execute("SELECT bytes FROM totals WHERE kind = ?", (kind,)).fetchone()
    return int(row[0]) if row else 0

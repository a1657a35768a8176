"""The changes to a graph, on disk. A state folder holds only how the facts differ from its base file."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pyarrow as pa

from tailrank.engine.errors import StateError
from tailrank.engine.files.header import FACTS
from tailrank.engine.files.lock import try_lock
from tailrank.engine.files.rows import FilePath
from tailrank.engine.graph.facts import Facts

STATE_VERSION = 1
DATABASE = "state.sqlite"

_SCHEMA = (
    "CREATE TABLE graph (base_digest TEXT NOT NULL, revision INTEGER NOT NULL)",
    # Facts of the base that are gone, and facts that it lacks.
    "CREATE TABLE flipped (head TEXT, relation TEXT, tail TEXT, PRIMARY KEY (head, relation, tail)) "
    "WITHOUT ROWID",
    f"PRAGMA user_version = {STATE_VERSION}",
)


@contextmanager
def _using(folder: FilePath) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise StateError(f"cannot use the state in {folder}: {error}") from None


def _current(database: sqlite3.Connection, folder: FilePath, base: Facts) -> tuple[Facts, int]:
    with database:
        database.execute("BEGIN")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > STATE_VERSION:
            raise StateError(
                f"{folder} has state format {version}, and this tailrank reads "
                f"up to {STATE_VERSION}; upgrade tailrank"
            )
        digest, revision = database.execute("SELECT base_digest, revision FROM graph").fetchone()
        flipped = database.execute("SELECT head, relation, tail FROM flipped").fetchall()
    if digest != base.digest:
        raise StateError(
            f"the graph's facts have changed since the state in {folder} was made from them. Give the "
            "original facts; to move to new ones, `tailrank dump` the current facts first and start a new "
            "state folder"
        )
    if not flipped:
        return base, revision
    # Not through a reader of users' rows, which would look for a header and trim the names.
    changes = pa.table(list(map(list, zip(*flipped, strict=True))), FACTS.columns)
    return base.flipped(Facts.from_table(changes)), revision


def read_state(folder: FilePath, base: Facts) -> tuple[Facts, int]:
    """The current facts and their revision. A server may be using the folder."""
    if not Path(folder, DATABASE).is_file():
        raise StateError(f"{folder} is not a state folder: it has no {DATABASE}")
    with _using(folder), closing(sqlite3.connect(Path(folder, DATABASE), isolation_level=None)) as database:
        return _current(database, folder, base)


class State:
    """The one writer of a state folder. It is made if it is missing."""

    def __init__(self, folder: FilePath) -> None:
        self._folder = folder
        with _using(folder), ExitStack() as opened:
            Path(folder).mkdir(parents=True, exist_ok=True)
            if not (lock := try_lock(Path(folder, "lock"))):
                raise StateError(f"the state in {folder} is in use by another server or ranker")
            opened.callback(lock.close)
            self._database = sqlite3.connect(
                Path(folder, DATABASE), isolation_level=None, check_same_thread=False
            )
            opened.callback(self._database.close)
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            self.close = opened.pop_all().close

    def resume(self, base: Facts) -> tuple[Facts, int]:
        """The current facts and their revision."""
        with _using(self._folder):
            with self._database as database:
                database.execute("BEGIN IMMEDIATE")
                if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    for statement in _SCHEMA:
                        database.execute(statement)
                    database.execute("INSERT INTO graph VALUES (?, 0)", [base.digest])
            return _current(self._database, self._folder, base)

    def flip(self, facts: list[tuple[str, str, str]], revision: int) -> None:
        """Store one change, whole, before returning."""
        try:
            with self._database as database:
                database.execute("BEGIN IMMEDIATE")
                for fact in facts:
                    if not database.execute(
                        "DELETE FROM flipped WHERE (head, relation, tail) = (?, ?, ?)", fact
                    ).rowcount:
                        database.execute("INSERT INTO flipped VALUES (?, ?, ?)", fact)
                database.execute("UPDATE graph SET revision = ?", [revision])
        except sqlite3.Error as error:
            raise StateError(f"the change could not be stored, so it was not made: {error}") from None

"""A lock between processes, which the system lifts when its holder dies."""

import sqlite3
from pathlib import Path


def try_lock(path: Path) -> sqlite3.Connection | None:
    """The lock, to be closed when done; or None if it is taken."""
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        connection.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            return None
        raise
    return connection

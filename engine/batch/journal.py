"""The pieces that a batch has finished, kept beside its output until that is whole."""

import hashlib
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from tailrank.engine.batch.pieces import Piece
from tailrank.engine.errors import InputError
from tailrank.engine.files.lock import try_lock
from tailrank.engine.files.rows import FilePath


class Journal:
    """A piece is filed under a hash of all that its answers depend on, so a stale one is never found."""

    def __init__(self, folder: Path, settings: str) -> None:
        self.scratch = folder / "scratch"
        self._folder = folder
        self._settings = hashlib.sha256(settings.encode()).hexdigest()

    def place_of(self, piece: Piece) -> Path:
        return self._folder / f"{hashlib.sha256(f'{self._settings} {piece}'.encode()).hexdigest()[:32]}.piece"

    def read(self, place: Path) -> pa.Table | None:
        try:
            content = place.read_bytes()
        except FileNotFoundError:
            return None
        # A crash may have cut it short.
        digest, stream = content[:32], content[32:]
        return pa.ipc.open_stream(stream).read_all() if hashlib.sha256(stream).digest() == digest else None

    def write(self, place: Path, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        with place.open("wb") as file:
            file.writelines([hashlib.sha256(stream := sink.getvalue()).digest(), stream])


@contextmanager
def journal_for(out: FilePath, settings: str) -> Iterator[Journal]:
    """Its folder goes when the block succeeds, or when it holds nothing to resume from."""
    target = Path(out).resolve()
    folder = target.with_name(f".{target.name}.unfinished")
    journal = Journal(folder, settings)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (lock := try_lock(folder / "lock")):
            raise InputError(f"another batch is writing {out}")
        shutil.rmtree(journal.scratch, ignore_errors=True)
        journal.scratch.mkdir()
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"cannot write {out}: {error}") from None
    finished = False
    try:
        yield journal
        finished = True
    finally:
        lock.close()
        if finished or not any(folder.glob("*.piece")):
            shutil.rmtree(folder, ignore_errors=True)

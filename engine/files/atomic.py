"""Files and folders that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailrank.engine.errors import InputError
from tailrank.engine.files.rows import FilePath


def check_writable(target: FilePath) -> None:
    """Fail now, rather than after the work that is to be written there."""
    folder = next(parent for parent in Path(target).resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None


@contextmanager
def replacing(target: FilePath, within: Path | None = None) -> Iterator[Path]:
    """A path to write a file or a folder at. It takes the target's place if the block succeeds."""
    target = Path(target).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=within or target.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            yield new
            for written in new.iterdir() if new.is_dir() else [new]:
                # Otherwise a power cut could leave the name on a file that is not whole.
                with written.open("r+b") as file:
                    os.fsync(file.fileno())
            if new.is_dir() and target.is_dir():
                target.rename(old)
            try:
                new.replace(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from None


def check_new_folder(folder: Path) -> None:
    if folder.resolve() == Path.cwd() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise InputError(f"{folder} already exists; choose a new folder")
    check_writable(folder)

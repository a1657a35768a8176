"""Shows how long work is going."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress

from tailrank.cli.display import notices

if TYPE_CHECKING:
    from tailrank.training.loop import Progress

_SECONDS_A_LINE = 10


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Takes a text, and how much is done of how much.

    A bar on a terminal; elsewhere, a line every few seconds.
    """
    columns = ("{task.description}", progress.BarColumn(), progress.TimeRemainingColumn())
    last_line = -float("inf")
    with progress.Progress(*columns, console=notices, transient=True, disable=not notices.is_terminal) as bar:
        task = bar.add_task("Preparing", total=None)

        def show(text: str, done: int, total: int) -> None:
            nonlocal last_line
            if not bar.disable:
                bar.update(task, description=text, completed=done, total=total)
            elif time.monotonic() - last_line >= _SECONDS_A_LINE:
                last_line = time.monotonic()
                notices.print(text)

        yield show


@contextmanager
def training_progress() -> Iterator[Callable[["Progress"], None]]:
    with progress_bar() as show:

        def report(now: "Progress") -> None:
            best = "" if now.best_mrr is None else f", best validation MRR {now.best_mrr:.3f}"
            show(f"step {now.step}/{now.steps}, loss {now.loss:.3f}{best}", now.step, now.steps)

        yield report

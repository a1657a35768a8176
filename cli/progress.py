"""Shows how training is going."""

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
def training_progress() -> Iterator[Callable[["Progress"], None]]:
    """A bar on a terminal; elsewhere, a line every few seconds."""
    columns = ("{task.description}", progress.BarColumn(), progress.TimeRemainingColumn())
    last_line = -float("inf")
    with progress.Progress(*columns, console=notices, transient=True, disable=not notices.is_terminal) as bar:
        task = bar.add_task("Preparing", total=None)

        def report(now: "Progress") -> None:
            nonlocal last_line
            text = f"step {now.step}/{now.steps}, loss {now.loss:.3f}"
            if now.best_mrr is not None:
                text += f", best validation MRR {now.best_mrr:.3f}"
            bar.update(task, description=text, completed=now.step, total=now.steps)
            if bar.disable and time.monotonic() - last_line >= _SECONDS_A_LINE:
                last_line = time.monotonic()
                notices.print(text)

        yield report

"""Progress on standard error: a bar in a terminal or a notebook, a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from importlib.util import find_spec

from rich import progress as bars
from rich.console import Console

Advance = Callable[[int], None]
_SECONDS_BETWEEN_LINES = 30
_shown = ContextVar("progress", default=True)
log = logging.getLogger(__name__)


@contextmanager
def showing_progress(shown: bool) -> Iterator[None]:
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def announce(step: str) -> None:
    if _shown.get():
        log.info("%s", step)


def announce_device(device: str, precision: str) -> None:
    announce(f"Running on {device} in {precision}.")


@contextmanager
def track(stage: str, total: int, done: int = 0) -> Iterator[Advance]:
    # A notebook can redraw a bar only with ipywidgets.
    console = Console(stderr=True, force_jupyter=None if find_spec("ipywidgets") else False)
    if not _shown.get() or done >= total:
        yield lambda count: None
    elif console.is_terminal or console.is_jupyter:
        columns = (bars.TextColumn(stage), bars.BarColumn(), bars.MofNCompleteColumn())
        left = (bars.TimeRemainingColumn(), bars.TextColumn("left"))
        # Examples can take minutes, so the rate is taken over a long period.
        with bars.Progress(*columns, *left, console=console, speed_estimate_period=3600) as bar:
            task = bar.add_task(stage, total=total, completed=done)
            bar.advance(task, 0)
            yield lambda count: bar.advance(task, count)
    else:
        yield _Lines(stage, total, done).advance


class _Lines:
    def __init__(self, stage: str, total: int, done: int) -> None:
        self.stage, self.total = stage, total
        self.done = self.done_before = done
        self.started = self.printed = time.monotonic()
        print(f"{stage}: {done}/{total}", file=sys.stderr, flush=True)

    def advance(self, count: int) -> None:
        self.done += count
        now = time.monotonic()
        if count and (now - self.printed >= _SECONDS_BETWEEN_LINES or self.done == self.total):
            self.printed = now
            each = (now - self.started) / (self.done - self.done_before)
            left = timedelta(seconds=round(each * (self.total - self.done)))
            print(
                f"{self.stage}: {self.done}/{self.total}, {left} left", file=sys.stderr, flush=True
            )

"""Leaves the caller's process as it was: its environment, its streams and its signals."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Terminated(KeyboardInterrupt):
    """A signal asks the process to end. Whatever cleans up after Ctrl-C does so for this too."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextlib.contextmanager
def cleaning_up() -> Iterator[None]:
    """A signal that would end the process at once ends it only after the block has unwound."""

    def unwind(number: int, _frame: object) -> None:
        raise Terminated(number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [x for x in _ENDINGS if is_main and signal.getsignal(x) == signal.SIG_DFL]
    with contextlib.ExitStack() as last, contextlib.ExitStack() as restored:
        for number in taken:
            restored.callback(signal.signal, number, signal.signal(number, unwind))
        try:
            yield
        except Terminated as ending:
            if ending.number in taken:
                last.callback(signal.raise_signal, ending.number)
            raise


@contextlib.contextmanager
def own_environment(**defaults: str) -> Iterator[None]:
    """Set these variables unless they are set, and then undo that and all that the block set."""
    before = dict(os.environ)
    os.environ.update(defaults | before)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def without_native_messages() -> Iterator[None]:
    """Drop what compiled libraries print to standard error, where no setting can stop them."""
    if sys.stderr is None:
        yield
        return
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "wb") as kept, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)

"""Handles Ctrl-C, however often it is pressed. This module loads before NumPy does."""

import _thread
import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from explorer.cli.exit_codes import INTERRUPTED

_GRACE_S, _RETRY_S = 2.0, 0.01
_SHOW_CURSOR = b"\x1b[?25h"  # the progress bar hides it


@contextmanager
def handling_interrupts(until_exit: bool) -> Iterator[None]:
    """The first Ctrl-C raises KeyboardInterrupt. No later one does, because that would break off the clean-up.

    They are ignored for a moment, so that a double press loses nothing, and after that they end the process at once.
    With `until_exit`, the handler stays in place while Python shuts down, where an exception would print a traceback.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    stopping_since: float | None = None

    def on_interrupt(*_: object) -> None:
        nonlocal stopping_since
        if stopping_since is None:
            stopping_since = time.monotonic()
            raise KeyboardInterrupt
        if time.monotonic() - stopping_since > _GRACE_S:
            os.write(2, _SHOW_CURSOR * os.isatty(2) + b"\nCancelled.\n")
            os._exit(INTERRUPTED)

    def on_unraisable(details: "sys.UnraisableHookArgs") -> None:
        """Python discards an exception in a finalizer or in a callback from C, so Ctrl-C is sent again."""
        if isinstance(details.exc_value, KeyboardInterrupt):
            threading.Timer(_RETRY_S, interrupt_again).start()
        else:
            usual_hook(details)

    def interrupt_again() -> None:
        nonlocal stopping_since
        if sys.unraisablehook is on_unraisable:
            stopping_since = None
            _thread.interrupt_main()

    usual_hook, sys.unraisablehook = sys.unraisablehook, on_unraisable
    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        sys.unraisablehook = usual_hook
        stopping_since = stopping_since or time.monotonic()
        if until_exit:  # Python removes its handlers before it ends, and Ctrl-C would then replace the exit status
            atexit.register(_ignore_interrupts)
        else:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _ignore_interrupts() -> None:
    sys.unraisablehook = lambda _: None  # Python reports a signal that arrives during the next line as an OSError
    signal.signal(signal.SIGINT, signal.SIG_IGN)

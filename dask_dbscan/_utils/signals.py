"""Converts termination signals to an exception, so that clusters and scratch files are released."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Windows has SIGBREAK but no SIGHUP.
_SIGNAL_NAMES = ("SIGTERM", "SIGHUP", "SIGBREAK")


class Terminated(SystemExit):
    """SIGTERM from ``kill`` or a batch system's time limit, or SIGHUP from a closed terminal."""


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise `Terminated` for those signals, unless they are ignored or already handled."""

    def raise_terminated(number: int, frame: object) -> None:
        raise Terminated(128 + number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in filter(None, (getattr(signal, name, None) for name in _SIGNAL_NAMES)):
                if signal.getsignal(number) is signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, raise_terminated))
        yield

"""What the package does between calls, at a fork, and when the process ends."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from . import _native

_COLLECT_INTERVAL = 0.1
_scope: ContextVar[_native._Scope | None] = ContextVar("gpu_sync.scope", default=None)
current_scope = _scope.get


@contextmanager
def checked() -> Iterator[None]:
    """On leaving the block, waits as `synchronize` does, and raises any failure.

    If the block raises an exception of its own, this does not wait.
    """
    outer = _scope.get()
    _scope.set(_native._Scope(outer))
    try:
        _native._watch_unseen_launches()
        yield
        _native.synchronize()
    finally:
        _scope.set(outer)


def start_collector() -> None:
    """Starts a thread that lets go of finished launches' arrays, until none is left."""

    def collect() -> None:
        time.sleep(_COLLECT_INTERVAL)
        while _native._collect():
            time.sleep(_COLLECT_INTERVAL)

    threading.Thread(target=collect, name="gpu_sync-collector", daemon=True).start()


@atexit.register
def _report_unseen() -> None:
    for message in _native._at_exit():
        print(f"gpu_sync: {message}", file=sys.stderr)


os.register_at_fork(after_in_child=_native._after_fork)

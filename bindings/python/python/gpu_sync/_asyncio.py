"""Drives the native module's futures on an event loop, with no thread for each."""

import asyncio
from typing import TypeVar

from . import _native

T = TypeVar("T")


class _Waiters:
    """The futures that are being awaited on one loop. They share one socket."""

    def __init__(self) -> None:
        self.alarm = _native._Alarm()
        self.events: dict[int, asyncio.Event] = {}

    def wake(self) -> None:
        for token in self.alarm.take():
            if event := self.events.get(token):
                event.set()


_by_loop: dict[asyncio.AbstractEventLoop, _Waiters] = {}


async def result_of(future: "_native.Future[T]") -> T:
    loop = asyncio.get_running_loop()
    if loop not in _by_loop:
        _by_loop[loop] = _Waiters()
        loop.add_reader(_by_loop[loop].alarm, _by_loop[loop].wake)
    waiters = _by_loop[loop]
    woken = asyncio.Event()
    token = id(woken)
    waiters.events[token] = woken
    try:
        while (result := future._poll(waiters.alarm, token)) is None:
            await woken.wait()
            woken.clear()
        return result[0]
    finally:
        del waiters.events[token]
        if not waiters.events:
            loop.remove_reader(_by_loop.pop(loop).alarm)

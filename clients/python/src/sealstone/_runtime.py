"""All that differs between the blocking client and the one for asyncio.

The rest of the package is written once, as coroutines that wait only through a `Runtime`. The
blocking runtime blocks where the other suspends, so its coroutines finish without an event loop.
"""

from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar, cast

from ._config import Endpoint

SERVICE = "/sealstone.v1.Store/"

T = TypeVar("T")


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends, such as one that waits through the blocking runtime."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("a coroutine has suspended with no event loop to resume it")


class Stream(Protocol):
    """A call with many replies."""

    async def receive(self) -> bytes | None:
        """The next reply, or `None` after the last."""

    def cancel(self) -> None:
        """Ends the call at once, unless it has ended."""


class Conversation(Stream, Protocol):
    """A call with many requests too."""

    async def send(self, request: bytes | None) -> None:
        """Sends a request, or with `None` says that no more follow. `receive` reports a failure."""


class Channel(Protocol):
    """A connection to one endpoint, which is opened when needed. It raises only `Error`."""

    async def call(self, method: str, request: bytes, timeout: float | None = None) -> bytes: ...

    def stream(self, method: str, request: bytes) -> Stream: ...

    def converse(self, method: str) -> Conversation: ...

    async def close(self) -> None: ...


class Runtime(Protocol):
    """A way to wait."""

    def channel(self, endpoint: Endpoint) -> Channel: ...

    def lock(self) -> AbstractAsyncContextManager[object]: ...

    async def sleep(self, seconds: float) -> None: ...

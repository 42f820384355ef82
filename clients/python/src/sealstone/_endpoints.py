"""A client's endpoints, and which of them takes its calls.

Calls go to one endpoint until one of them reports that it has failed. Each choice is a numbered
turn, and a report counts only in its own turn, so calls that fail together move the client on once.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import grpc

from ._config import Endpoint
from ._runtime import Channel, Runtime
from ._status import is_endpoints_fault
from .errors import ConnectionFailed, Error, OutcomeUnknown, StoreError

_CONNECT_TIMEOUT = 10.0
# How long the first probe may go unanswered before the next endpoint is probed.
_HEAD_START = 0.25


class Route(NamedTuple):
    """An endpoint, in the turn in which a call was sent to it."""

    channel: Channel
    turn: int


class Endpoints:
    def __init__(self, runtime: Runtime, endpoints: list[Endpoint]) -> None:
        self._channels = [runtime.channel(it) for it in endpoints]
        self._turn = 0
        self._lock = threading.Lock()

    async def choose(self) -> None:
        """Starts with the first endpoint that answers, even with a refusal."""
        end = time.monotonic() + _CONNECT_TIMEOUT
        causes: dict[int, str] = {}
        waiting = list(range(len(self._channels)))
        patience = _HEAD_START
        while waiting and (left := end - time.monotonic()) > 0:
            index = waiting.pop(0)
            timeout = min(patience, left) if waiting else left
            try:
                with suppress(StoreError):
                    await self._channels[index].call("GetStatus", b"", timeout)
            except ConnectionFailed as error:
                causes[index] = str(error)
                # One that was only slow goes on connecting, and is asked again with more patience.
                if error.status == grpc.StatusCode.DEADLINE_EXCEEDED:
                    waiting.append(index)
                    patience *= 1.5
            else:
                self._turn = index
                return
        raise ConnectionFailed("no endpoint answers: " + "; ".join(causes.values()))

    def route(self) -> Route:
        turn = self._turn
        return Route(self._channels[turn % len(self._channels)], turn)

    @contextmanager
    def watching(self, route: Route) -> Iterator[None]:
        """Moves the client on if the block fails in a way that another endpoint may not."""
        try:
            yield
        except Error as error:
            # A member that cannot apply the log leaves every write in doubt.
            if is_endpoints_fault(error) or isinstance(error, OutcomeUnknown):
                with self._lock:
                    self._turn = max(self._turn, route.turn + 1)
            raise

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

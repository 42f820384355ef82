"""Sends a client's calls. Each carries the heartbeats, and is sent again where that is safe."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from google.protobuf.message import DecodeError

from ._backoff import Backoff
from ._config import MAX_MESSAGE_SIZE, Endpoint
from ._endpoints import Endpoints, Route
from ._failures import Effect, Failures
from ._heartbeats import Heartbeats
from ._runtime import Runtime
from ._wire import Heartbeat
from .errors import ConnectionFailed, Error, LimitExceeded, Unreachable

_FAIL_OVER_FOR = 15.0
# grpcio notices that a server is back only at its next attempt to connect, within this time.
_RECONNECT_WITHIN = 1.0


class Request(Protocol):
    @property
    def expect(self) -> Any: ...

    def SerializeToString(self) -> bytes: ...


class Reply(Protocol):
    heartbeat: Heartbeat

    def ParseFromString(self, data: bytes, /) -> int: ...


T = TypeVar("T")
R = TypeVar("R", bound=Reply)


class Session:
    """What a client shares with all its views and transactions."""

    def __init__(
        self,
        runtime: Runtime,
        endpoints: list[Endpoint],
        expect: str | Iterable[str] | None,
        retry_for: float | None,
    ) -> None:
        if isinstance(expect, bytes | bytearray):
            raise TypeError("a heartbeat must be str, not bytes")
        saved = [expect] if isinstance(expect, str) else expect or []
        if retry_for is None:
            retry_for = _FAIL_OVER_FOR if len(endpoints) > 1 else 0.0
        self.runtime = runtime
        self.heartbeats = Heartbeats(token.strip() for token in saved)
        self.endpoints = Endpoints(runtime, endpoints)
        self.retry_for = retry_for

    async def open(self) -> None:
        try:
            await self.endpoints.choose()
        except BaseException:
            await self.endpoints.close()
            raise

    async def call(
        self,
        method: str,
        request: Request,
        kind: type[R],
        effect: Effect,
        within: Backoff | None = None,
    ) -> R:
        """Makes a call that has one reply."""

        async def attempt(route: Route) -> R:
            data = await route.channel.call(method, self.encode(request))
            return self.decode(data, kind, request.expect)

        return await self.send(attempt, effect, within)

    async def send(
        self,
        attempt: Callable[[Route], Awaitable[T]],
        effect: Effect,
        within: Backoff | None = None,
    ) -> T:
        """Runs `attempt` as often as `effect` allows, and no longer than `within` has left."""
        failures = Failures(effect)
        backoff = None
        while True:
            route = self.endpoints.route()
            try:
                with self.endpoints.watching(route):
                    return await attempt(route)
            except Error as caught:
                error = caught
            is_unsent = isinstance(error, Unreachable)
            if not failures.allow_another_try(error) or not (self.retry_for or is_unsent):
                raise failures.conclude(error)
            # The time counts from the first failure, so a long call has as much as a short one.
            if backoff is None:
                limit = self.retry_for or _RECONNECT_WITHIN
                backoff = Backoff(self.runtime, min(limit, within.time_left()) if within else limit)
            if not await backoff.pause():
                raise failures.out_of_time(error)

    def encode(self, request: Request) -> bytes:
        """Puts the heartbeats into `request`, and returns its bytes."""
        request.expect[:] = self.heartbeats.expected()
        data = request.SerializeToString()
        if len(data) > MAX_MESSAGE_SIZE:
            raise LimitExceeded(
                f"the request is {len(data)} bytes, over the limit of {MAX_MESSAGE_SIZE}; "
                "keep a value within 16 MiB and a batch within 64 MiB"
            )
        return data

    def decode(self, data: bytes | None, kind: type[R], checked: Sequence[str]) -> R:
        """Reads the reply to a request that expected `checked`, and keeps its heartbeat."""
        reply = kind()
        try:
            reply.ParseFromString(data or b"")
        except DecodeError:
            raise ConnectionFailed("the reply is malformed") from None
        # Every stream marks its final message, so an end before that is a failure too.
        if not reply.heartbeat.token:
            raise ConnectionFailed("the reply is incomplete")
        self.heartbeats.observe(checked, reply.heartbeat)
        return reply

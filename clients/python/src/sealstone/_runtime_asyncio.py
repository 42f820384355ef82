"""The runtime that suspends its task, on `grpc.aio`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import grpc.aio

from ._config import Endpoint
from ._runtime import SERVICE, run
from ._status import error_of
from .errors import ClientClosed, ConnectionFailed, StoreError


class Runtime:
    def channel(self, endpoint: Endpoint) -> "Channel":
        return Channel(endpoint)

    def lock(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class Channel:
    def __init__(self, endpoint: Endpoint) -> None:
        self.url = endpoint.url
        self._is_closed = False
        if endpoint.credentials is None:
            self._grpc = grpc.aio.insecure_channel(endpoint.target, endpoint.options)
        else:
            self._grpc = grpc.aio.secure_channel(
                endpoint.target, endpoint.credentials, endpoint.options
            )

    async def call(self, method: str, request: bytes, timeout: float | None = None) -> bytes:
        with self.translating():
            call = self._open().unary_unary(SERVICE + method)(request, timeout=timeout)
            return cast(bytes, await call)

    def stream(self, method: str, request: bytes) -> "Stream":
        return Stream(self, self._open().unary_stream(SERVICE + method)(request))

    def converse(self, method: str) -> "Conversation":
        return Conversation(self, self._open().stream_stream(SERVICE + method)())

    async def close(self) -> None:
        self._is_closed = True
        await self._grpc.close(None)

    def _open(self) -> Any:
        """Calls carry plain bytes, which grpcio's stubs have no type for."""
        if self._is_closed:
            raise ClientClosed("the client is closed")
        return self._grpc

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Raises this package's exceptions in place of grpcio's."""
        try:
            yield
        except grpc.aio.AioRpcError as it:
            raise error_of(self.url, it.code(), it.details(), it.trailing_metadata()) from None
        except asyncio.CancelledError:
            # Closing a channel cancels its calls, in tasks that nobody has cancelled.
            task = asyncio.current_task()
            if self._is_closed and not (task and task.cancelling()):
                raise ConnectionFailed("the client was closed during the call") from None
            raise


class Stream:
    def __init__(self, channel: Channel, call: Any) -> None:
        self._channel = channel
        self._call = call

    async def receive(self) -> bytes | None:
        with self._channel.translating():
            reply = await self._call.read()
        return reply if isinstance(reply, bytes) else None

    def cancel(self) -> None:
        self._call.cancel()


class Conversation(Stream):
    """If a write meets the end of the call, grpcio replaces the server's status with INTERNAL.

    So the server's refusal is noted in the moment in which it arrives.
    """

    def __init__(self, channel: Channel, call: Any) -> None:
        super().__init__(channel, call)
        self._refusal: StoreError | None = None
        call.add_done_callback(self._note_refusal)

    async def send(self, request: bytes | None) -> None:
        has_ended = (asyncio.InvalidStateError, grpc.aio.AioRpcError)
        with self._channel.translating(), suppress(*has_ended):
            await (self._call.done_writing() if request is None else self._call.write(request))

    async def receive(self) -> bytes | None:
        if self._refusal is not None:
            raise self._refusal
        return await super().receive()

    def _note_refusal(self, call: Any) -> None:
        # The call has ended, so none of these waits.
        end = run(call.code()), run(call.details()), run(call.trailing_metadata())
        if isinstance(error := error_of(self._channel.url, *end), StoreError):
            self._refusal = error

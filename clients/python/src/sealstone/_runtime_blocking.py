"""The runtime that blocks its thread, on grpcio's plain channels."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import grpc

from ._config import Endpoint
from ._runtime import SERVICE
from ._status import error_of
from .errors import ClientClosed


class Runtime:
    def channel(self, endpoint: Endpoint) -> "Channel":
        return Channel(endpoint)

    def lock(self) -> "Lock":
        return Lock()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class Lock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


class Channel:
    def __init__(self, endpoint: Endpoint) -> None:
        self._url = endpoint.url
        self._is_closed = False
        # Calls carry plain bytes, which grpcio's stubs have no type for.
        self._grpc: Any
        if endpoint.credentials is None:
            self._grpc = grpc.insecure_channel(endpoint.target, endpoint.options)
        else:
            self._grpc = grpc.secure_channel(
                endpoint.target, endpoint.credentials, endpoint.options
            )

    async def call(self, method: str, request: bytes, timeout: float | None = None) -> bytes:
        with self.translating():
            return cast(bytes, self._grpc.unary_unary(SERVICE + method)(request, timeout))

    def stream(self, method: str, request: bytes) -> "Stream":
        with self.translating():
            return Stream(self, self._grpc.unary_stream(SERVICE + method)(request))

    def converse(self, method: str) -> "Conversation":
        requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        with self.translating():
            call = self._grpc.stream_stream(SERVICE + method)(iter(requests.get, None))
        return Conversation(self, call, requests)

    async def close(self) -> None:
        self._is_closed = True
        self._grpc.close()

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Raises this package's exceptions in place of grpcio's."""
        try:
            yield
        except grpc.RpcError as it:
            raise error_of(self._url, it.code(), it.details(), it.trailing_metadata()) from None
        except ValueError:
            if self._is_closed:
                raise ClientClosed("the client is closed") from None
            raise


class Stream:
    def __init__(self, channel: Channel, call: Any) -> None:
        self._channel = channel
        self._call = call

    async def receive(self) -> bytes | None:
        with self._channel.translating():
            return cast(bytes | None, next(self._call, None))

    def cancel(self) -> None:
        self._call.cancel()


class Conversation(Stream):
    def __init__(
        self, channel: Channel, call: Any, requests: queue.SimpleQueue[bytes | None]
    ) -> None:
        super().__init__(channel, call)
        self._requests = requests

    async def send(self, request: bytes | None) -> None:
        self._requests.put(request)

    def cancel(self) -> None:
        super().cancel()
        # A thread of grpcio waits for the next request until it gets this.
        self._requests.put(None)

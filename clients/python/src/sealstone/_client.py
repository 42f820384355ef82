"""The client's calls, as coroutines. This is the class for asyncio, and the blocking one's core."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from . import _data
from . import _wire as wire
from ._batch import Batch
from ._data import Data, Durability, Freshness, Settings, optional_bytes, to_bytes
from ._failures import Effect
from ._scan import Pages
from ._session import Session
from ._transact import Attempts, random_request_id
from ._transaction import Transaction
from .errors import InvalidInput, LimitExceeded

T = TypeVar("T")


@dataclass(frozen=True)
class Swap:
    """The outcome of `compare_and_swap`. It is true if the key was changed."""

    swapped: bool
    found: bytes | None = field(default=None, repr=False)
    """If it was not, what the key held. `None` means that it was absent."""

    def __bool__(self) -> bool:
        return self.swapped


class Client:
    """A connection to a store, from `sealstone.aio.connect`. The tasks of one loop may share it."""

    def __init__(self, session: Session, settings: Settings) -> None:
        self._session = session
        self._settings = settings

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections, which all views of this client share."""
        await self._session.endpoints.close()

    def keyspace(self, name: str) -> "Client":
        """A view that reads and writes the named keyspace."""
        return Client(self._session, replace(self._settings, keyspace=_data.keyspace(name)))

    def durability(self, level: Durability) -> "Client":
        """A view whose writes have this durability."""
        return Client(self._session, replace(self._settings, durability=_data.durability(level)))

    def freshness(self, level: Freshness) -> "Client":
        """A view whose reads have this freshness."""
        return Client(self._session, replace(self._settings, freshness=_data.freshness(level)))

    async def get(self, key: Data) -> bytes | None:
        """Reads one key, and returns `None` if it is absent."""
        request = wire.GetRequest(
            keyspace=self._settings.keyspace, key=to_bytes(key), freshness=self._settings.freshness
        )
        reply = await self._session.call("Get", request, wire.GetResponse, Effect.READ)
        return reply.value if reply.HasField("value") else None

    async def multi_get(self, keys: Iterable[Data]) -> list[bytes | None]:
        """Reads several keys from one snapshot."""
        if isinstance(keys, str | bytes):
            raise TypeError("multi_get takes a list of keys, not one key")
        request = wire.MultiGetRequest(
            keyspace=self._settings.keyspace,
            keys=[to_bytes(key) for key in keys],
            freshness=self._settings.freshness,
        )
        reply = await self._session.call("MultiGet", request, wire.MultiGetResponse, Effect.READ)
        return [it.value if it.HasField("value") else None for it in reply.lookups]

    def scan(
        self,
        prefix: Data | None = None,
        *,
        start: Data | None = None,
        end: Data | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> AsyncGenerator[tuple[bytes, bytes], None]:
        """Yields the keys and values under `prefix`, or from `start` up to but without `end`.

        They are from one snapshot, taken when the first is asked for. A scan that is cut short
        raises.
        """
        return _entries(self._pages(prefix, start, end, reverse, limit))

    def _pages(
        self,
        prefix: Data | None,
        start: Data | None,
        end: Data | None,
        reverse: bool,
        limit: int | None,
    ) -> Pages:
        request = wire.ScanRequest(
            keyspace=self._settings.keyspace,
            reverse=reverse,
            limit=limit,
            freshness=self._settings.freshness,
            **_data.selection(prefix, start, end),
        )
        return Pages(self._session, request)

    async def put(self, key: Data, value: Data) -> None:
        """Sets one key."""
        await self.write(Batch().put(key, value))

    async def delete(self, key: Data) -> None:
        """Removes one key. An absent key is no error."""
        await self.write(Batch().delete(key))

    async def delete_range(self, start: Data, end: Data | None) -> None:
        """Removes the keys from `start` up to, but without, `end`. `None` means no upper bound."""
        await self.write(Batch().delete_range(start, end))

    @asynccontextmanager
    async def batch(self) -> AsyncIterator[Batch]:
        """Gives a batch, and writes it when the block ends without an exception."""
        batch = Batch()
        yield batch
        await self.write(batch)

    async def write(self, batch: Batch, *, request_id: Data | None = None) -> None:
        """Applies a batch, all or nothing. A later one with the same `request_id` does nothing."""
        if request_id is not None:
            return await self._write(batch, _own_id(request_id))
        # An id costs the store a record, so only a write that may be sent again gets one.
        if self._session.retry_for:
            # An id brings a transaction's lower limits. A batch over them can still go without.
            with suppress(LimitExceeded):
                return await self._write(batch, random_request_id())
        await self._write(batch, b"")

    async def _write(self, batch: Batch, request_id: bytes) -> None:
        request = wire.BatchRequest(
            keyspace=self._settings.keyspace,
            operations=batch._operations,
            request_id=request_id,
            durability=self._settings.durability,
        )
        effect = Effect.REPEATABLE if request_id else Effect.ONCE
        await self._session.call("Batch", request, wire.WriteResponse, effect)

    async def resolve_request(self, request_id: Data) -> bool:
        """Says whether a write with this id was applied. If not, none ever will be."""
        request = wire.ResolveRequestRequest(
            request_id=_own_id(request_id), durability=self._settings.durability
        )
        reply = await self._session.call(
            "ResolveRequest", request, wire.ResolveRequestResponse, Effect.REPEATABLE
        )
        return reply.applied

    async def compare_and_swap(self, key: Data, expected: Data | None, value: Data | None) -> Swap:
        """Sets `key` to `value` if it holds `expected`. For either, `None` stands for absent."""
        request = wire.CompareAndSwapRequest(
            keyspace=self._settings.keyspace,
            key=to_bytes(key),
            expected=optional_bytes(expected),
            value=optional_bytes(value),
            durability=self._settings.durability,
        )
        reply = await self._session.call(
            "CompareAndSwap", request, wire.CompareAndSwapResponse, Effect.ONCE
        )
        return Swap(reply.HasField("sequence"), reply.found if reply.HasField("found") else None)

    async def transact(
        self,
        work: Callable[[Transaction], Awaitable[T]],
        *,
        pessimistic: bool = False,
        lock_timeout: float | None = None,
        idle_timeout: float | None = None,
        retry_for: float = 30.0,
    ) -> T:
        """Runs `work` in a serializable transaction, commits that once, and returns its result.

        After a conflict, or if the server is busy or restarts, `work` runs again for up to
        `retry_for` seconds, so it should have no other effects. If it raises, nothing is written.
        """
        begin = wire.TransactRequest.Begin(
            pessimistic=pessimistic,
            lock_timeout_ms=_data.millis(lock_timeout),
            idle_timeout_ms=_data.millis(idle_timeout),
            freshness=self._settings.freshness,
            durability=self._settings.durability,
        )
        return await Attempts(self._session, self._settings, begin, retry_for).run(work)

    async def create_keyspace(self, name: str) -> "Client":
        """Makes a keyspace, unless it exists, and returns a view of it."""
        request = wire.CreateKeyspaceRequest(name=name)
        await self._session.call(
            "CreateKeyspace", request, wire.CreateKeyspaceResponse, Effect.REPEATABLE
        )
        return self.keyspace(name)

    async def drop_keyspace(self, name: str) -> None:
        """Removes a keyspace and all that it holds."""
        request = wire.DropKeyspaceRequest(name=name)
        await self._session.call("DropKeyspace", request, wire.WriteResponse, Effect.ONCE)

    async def keyspaces(self) -> list[str]:
        """The names of the keyspaces in which this client has a right."""
        request = wire.ListKeyspacesRequest(freshness=self._settings.freshness)
        reply = await self._session.call(
            "ListKeyspaces", request, wire.ListKeyspacesResponse, Effect.READ
        )
        return list(reply.names)

    async def heartbeat(self) -> str:
        """Syncs the store, and returns a token that covers every write acknowledged so far."""
        request = wire.GetHeartbeatRequest(freshness=self._settings.freshness)
        reply = await self._session.call(
            "GetHeartbeat", request, wire.GetHeartbeatResponse, Effect.READ
        )
        return reply.heartbeat.token

    @property
    def last_heartbeat(self) -> str | None:
        """The token of the newest heartbeat seen, without asking the server."""
        return next(reversed(self._session.heartbeats.expected()), None)


async def _entries(pages: Pages) -> AsyncGenerator[tuple[bytes, bytes], None]:
    try:
        while pages.has_more:
            for entry in await pages.next():
                yield entry
    finally:
        pages.cancel()


def _own_id(request_id: Data) -> bytes:
    # On the wire an empty id means none, which would guard nothing.
    if not (data := to_bytes(request_id)):
        raise InvalidInput("a request id must not be empty")
    return data

"""An interactive transaction, which is one stream to the server."""

from contextlib import suppress

from ._batch import Batch
from ._data import Data, keyspace, selection, to_bytes
from ._endpoints import Route
from ._session import Session
from ._wire import TransactRequest, TransactResponse
from .errors import Error, InvalidInput


class Link:
    """The stream of a transaction. Any failure ends it, and every later step repeats that one."""

    def __init__(self, session: Session, route: Route) -> None:
        self._session = session
        self._route = route
        self._stream = route.channel.converse("Transact")
        self.lock = session.runtime.lock()
        """Held for a step, so that each gets its own reply."""
        self.failure: Error | None = None

    async def exchange(self, request: TransactRequest) -> TransactResponse:
        if self.failure is not None:
            raise self.failure
        try:
            with self._session.endpoints.watching(self._route):
                await self._stream.send(self._session.encode(request))
                data = await self._stream.receive()
                return self._session.decode(data, TransactResponse, request.expect)
        except BaseException as error:
            # This holds for a cancelled step too, whose reply the next step must not get.
            self.cancel(error if isinstance(error, Error) else None)
            raise

    async def finish(self) -> None:
        """Returns once the server has released the locks. It rolls back what is not committed."""
        async with self.lock:
            if self.failure is None:
                with suppress(Error):
                    await self._stream.send(None)
                    await self._stream.receive()

    def cancel(self, failure: Error | None = None) -> None:
        self.failure = self.failure or failure or InvalidInput("the transaction has ended")
        self._stream.cancel()


class Transaction:
    """Reads and writes that take effect as if nothing else ran between them.

    `Client.transact` makes one. It sees its own writes, and any error rolls it back.
    """

    def __init__(self, link: Link, keyspace: str, locks_reads: bool) -> None:
        self._link = link
        self._keyspace = keyspace
        self._locks_reads = locks_reads

    def keyspace(self, name: str) -> "Transaction":
        """The same transaction, in the named keyspace."""
        return Transaction(self._link, keyspace(name), self._locks_reads)

    async def get(self, key: Data, *, for_update: bool = False) -> bytes | None:
        """Reads one key. In a pessimistic transaction, `for_update` makes its lock exclusive."""
        get = TransactRequest.Get(
            keyspace=self._keyspace, key=to_bytes(key), for_update=for_update or self._locks_reads
        )
        async with self._link.lock:
            reply = await self._link.exchange(TransactRequest(get=get))
        return reply.value if reply.HasField("value") else None

    async def scan(
        self,
        prefix: Data | None = None,
        *,
        start: Data | None = None,
        end: Data | None = None,
        reverse: bool = False,
        limit: int | None = None,
        for_update: bool = False,
    ) -> list[tuple[bytes, bytes]]:
        """Reads into memory what `Client.scan` would yield."""
        scan = TransactRequest.Scan(
            keyspace=self._keyspace,
            reverse=reverse,
            limit=limit,
            for_update=for_update or self._locks_reads,
            **selection(prefix, start, end),
        )
        request = TransactRequest(scan=scan)
        entries: list[tuple[bytes, bytes]] = []
        # The lock is held until the last page, as the server has one cursor for each transaction.
        async with self._link.lock:
            while True:
                page = await self._link.exchange(request)
                entries.extend((entry.key, entry.value) for entry in page.entries)
                if page.last:
                    return entries
                request = TransactRequest(next_page=TransactRequest.NextPage())

    async def put(self, key: Data, value: Data) -> None:
        """Sets one key."""
        await self.write(Batch().put(key, value))

    async def delete(self, key: Data) -> None:
        """Removes one key."""
        await self.write(Batch().delete(key))

    async def delete_range(self, start: Data, end: Data | None) -> None:
        """Removes the keys from `start` up to, but without, `end`. `None` means no upper bound."""
        await self.write(Batch().delete_range(start, end))

    async def write(self, batch: Batch) -> None:
        """Adds the changes of `batch`, in one round trip."""
        request = TransactRequest(operations=batch._operations)
        for operation in request.operations:
            operation.keyspace = operation.keyspace or self._keyspace
        async with self._link.lock:
            await self._link.exchange(request)

"""The blocking client. Each call runs the coroutine of the same name on the blocking runtime."""

import inspect
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from . import _client, _transaction
from ._batch import Batch
from ._client import Swap
from ._config import StrPath, configure
from ._data import Data, Durability, Freshness, Settings
from ._runtime import run
from ._runtime_blocking import Runtime
from ._scan import Pages
from ._session import Session

T = TypeVar("T")


def connect(
    endpoints: str | Iterable[str],
    identity: StrPath | None = None,
    *,
    ca: StrPath | None = None,
    expect: str | Iterable[str] | None = None,
    retry_for: float | None = None,
) -> "Client":
    """Connects to a store. It is enough that one endpoint answers.

    Args:
        endpoints: `https://HOST:PORT`, or `http://HOST:PORT` for plaintext. Several, in a list or
            separated by commas, are a cluster's members or ways to reach one server.
        identity: The directory that `sealstone ca client` made, for mutual TLS.
        ca: A PEM file with the only CA to trust, in place of the identity's `ca.pem`.
        expect: One or more saved heartbeats. Every call fails unless the store satisfies them.
        retry_for: For how many seconds after its first failure a call is sent again, where that is
            safe. The default is 15 with several endpoints, and 0 with one.
    """
    session = Session(Runtime(), configure(endpoints, identity, ca), expect, retry_for)
    run(session.open())
    return Client(_client.Client(session, Settings()))


class Client:
    """A connection to a store, from `sealstone.connect`. Threads may share it."""

    def __init__(self, core: _client.Client) -> None:
        self._core = core

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections, which all views of this client share."""
        run(self._core.close())

    def keyspace(self, name: str) -> "Client":
        """A view that reads and writes the named keyspace."""
        return Client(self._core.keyspace(name))

    def durability(self, level: Durability) -> "Client":
        """A view whose writes have this durability."""
        return Client(self._core.durability(level))

    def freshness(self, level: Freshness) -> "Client":
        """A view whose reads have this freshness."""
        return Client(self._core.freshness(level))

    def get(self, key: Data) -> bytes | None:
        """Reads one key, and returns `None` if it is absent."""
        return run(self._core.get(key))

    def multi_get(self, keys: Iterable[Data]) -> list[bytes | None]:
        """Reads several keys from one snapshot."""
        return run(self._core.multi_get(keys))

    def scan(
        self,
        prefix: Data | None = None,
        *,
        start: Data | None = None,
        end: Data | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Generator[tuple[bytes, bytes], None, None]:
        """Yields the keys and values under `prefix`, or from `start` up to but without `end`.

        They are from one snapshot, taken when the first is asked for. A scan that is cut short
        raises.
        """
        return _entries(self._core._pages(prefix, start, end, reverse, limit))

    def put(self, key: Data, value: Data) -> None:
        """Sets one key."""
        run(self._core.put(key, value))

    def delete(self, key: Data) -> None:
        """Removes one key. An absent key is no error."""
        run(self._core.delete(key))

    def delete_range(self, start: Data, end: Data | None) -> None:
        """Removes the keys from `start` up to, but without, `end`. `None` means no upper bound."""
        run(self._core.delete_range(start, end))

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        """Gives a batch, and writes it when the block ends without an exception."""
        batch = Batch()
        yield batch
        self.write(batch)

    def write(self, batch: Batch, *, request_id: Data | None = None) -> None:
        """Applies a batch, all or nothing. A later one with the same `request_id` does nothing."""
        run(self._core.write(batch, request_id=request_id))

    def resolve_request(self, request_id: Data) -> bool:
        """Says whether a write with this id was applied. If not, none ever will be."""
        return run(self._core.resolve_request(request_id))

    def compare_and_swap(self, key: Data, expected: Data | None, value: Data | None) -> Swap:
        """Sets `key` to `value` if it holds `expected`. For either, `None` stands for absent."""
        return run(self._core.compare_and_swap(key, expected, value))

    def transact(
        self,
        work: Callable[["Transaction"], T],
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

        async def attempt(core: _transaction.Transaction) -> T:
            output = work(Transaction(core))
            if inspect.iscoroutine(output):
                output.close()
                raise TypeError("an async function needs the client of sealstone.aio")
            return output

        return run(
            self._core.transact(
                attempt,
                pessimistic=pessimistic,
                lock_timeout=lock_timeout,
                idle_timeout=idle_timeout,
                retry_for=retry_for,
            )
        )

    def create_keyspace(self, name: str) -> "Client":
        """Makes a keyspace, unless it exists, and returns a view of it."""
        return Client(run(self._core.create_keyspace(name)))

    def drop_keyspace(self, name: str) -> None:
        """Removes a keyspace and all that it holds."""
        run(self._core.drop_keyspace(name))

    def keyspaces(self) -> list[str]:
        """The names of the keyspaces in which this client has a right."""
        return run(self._core.keyspaces())

    def heartbeat(self) -> str:
        """Syncs the store, and returns a token that covers every write acknowledged so far."""
        return run(self._core.heartbeat())

    @property
    def last_heartbeat(self) -> str | None:
        """The token of the newest heartbeat seen, without asking the server."""
        return self._core.last_heartbeat


class Transaction:
    """Reads and writes that take effect as if nothing else ran between them.

    `Client.transact` makes one. It sees its own writes, and any error rolls it back.
    """

    def __init__(self, core: _transaction.Transaction) -> None:
        self._core = core

    def keyspace(self, name: str) -> "Transaction":
        """The same transaction, in the named keyspace."""
        return Transaction(self._core.keyspace(name))

    def get(self, key: Data, *, for_update: bool = False) -> bytes | None:
        """Reads one key. In a pessimistic transaction, `for_update` makes its lock exclusive."""
        return run(self._core.get(key, for_update=for_update))

    def scan(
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
        return run(
            self._core.scan(
                prefix, start=start, end=end, reverse=reverse, limit=limit, for_update=for_update
            )
        )

    def put(self, key: Data, value: Data) -> None:
        """Sets one key."""
        run(self._core.put(key, value))

    def delete(self, key: Data) -> None:
        """Removes one key."""
        run(self._core.delete(key))

    def delete_range(self, start: Data, end: Data | None) -> None:
        """Removes the keys from `start` up to, but without, `end`. `None` means no upper bound."""
        run(self._core.delete_range(start, end))

    def write(self, batch: Batch) -> None:
        """Adds the changes of `batch`, in one round trip."""
        run(self._core.write(batch))


def _entries(pages: Pages) -> Generator[tuple[bytes, bytes], None, None]:
    try:
        while pages.has_more:
            yield from run(pages.next())
    finally:
        pages.cancel()

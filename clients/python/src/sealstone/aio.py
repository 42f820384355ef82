"""The client for asyncio. Its exceptions, `Batch` and `Swap` are those of `sealstone`."""

from collections.abc import Iterable

from ._client import Client
from ._config import StrPath, configure
from ._data import Settings
from ._runtime_asyncio import Runtime
from ._session import Session
from ._transaction import Transaction

__all__ = ["Client", "Transaction", "connect"]


async def connect(
    endpoints: str | Iterable[str],
    identity: StrPath | None = None,
    *,
    ca: StrPath | None = None,
    expect: str | Iterable[str] | None = None,
    retry_for: float | None = None,
) -> Client:
    """Like `sealstone.connect`. The client belongs to the running event loop."""
    session = Session(Runtime(), configure(endpoints, identity, ca), expect, retry_for)
    await session.open()
    return Client(session, Settings())

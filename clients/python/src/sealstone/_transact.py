"""Runs a transaction until it has committed exactly once.

Each commit has a random request id. If its reply is lost, the store is asked about that id, and the
work runs again only if the store says that the id was not applied and never will be.
"""

import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._backoff import Backoff
from ._data import Settings
from ._endpoints import Route
from ._failures import Effect
from ._session import Session
from ._status import is_endpoints_fault, leaves_doubt
from ._transaction import Link, Transaction
from ._wire import ResolveRequestRequest, ResolveRequestResponse, TransactRequest
from .errors import (
    Busy,
    Closed,
    Conflict,
    Error,
    OutcomeUnknown,
    PermissionDenied,
    StoreError,
    Tampered,
    Unspecified,
)

T = TypeVar("T")

# After this many conflicts a transaction locks all that it reads, so that it cannot starve.
_LOCK_AFTER = 8


def random_request_id() -> bytes:
    return os.urandom(16)


class _Again(Exception):
    """An attempt has failed with `cause` and written nothing, and another may succeed."""

    def __init__(self, cause: Error) -> None:
        self.cause = cause


class Attempts:
    """The attempts of one call of `transact`."""

    def __init__(
        self, session: Session, settings: Settings, begin: TransactRequest.Begin, retry_for: float
    ) -> None:
        self._session = session
        self._settings = settings
        self._asked = begin
        self._backoff = Backoff(session.runtime, retry_for)
        self._locks_reads = False

    async def run(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        conflicts = 0
        while True:
            try:
                return await self._attempt(work)
            except _Again as again:
                failure = again.cause
            if self._was_denied_a_lock(failure):
                self._locks_reads = False
            elif not await self._backoff.pause():
                raise failure
            elif isinstance(failure, Conflict):
                conflicts += 1
                self._locks_reads |= conflicts == _LOCK_AFTER

    async def _attempt(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        try:
            link = await self._session.send(self._begin, Effect.READ, self._backoff)
        except Error as error:
            self._go_again_after(error)
            raise
        try:
            try:
                output = await work(Transaction(link, self._settings.keyspace, self._locks_reads))
            except Exception:
                # The stream's own failure decides, whatever the work has made of it.
                self._go_again_after(link.failure)
                await link.finish()
                raise
            await self._commit(link)
            await link.finish()
            return output
        finally:
            link.cancel()

    async def _begin(self, route: Route) -> Link:
        request = TransactRequest(begin=self._asked)
        request.begin.pessimistic |= self._locks_reads
        link = Link(self._session, route)
        await link.exchange(request)
        return link

    async def _commit(self, link: Link) -> None:
        request_id = random_request_id()
        commit = TransactRequest(commit=TransactRequest.Commit(request_id=request_id))
        async with link.lock:
            is_sent = link.failure is None
            try:
                await link.exchange(commit)
                return
            except Error as error:
                failure = error
        if is_sent and _may_have_committed(failure):
            if await self._resolve(request_id, failure):
                return
            if leaves_doubt(failure):
                failure = Conflict(f"not applied: {failure}")
        self._go_again_after(failure)
        raise failure

    async def _resolve(self, request_id: bytes, doubt: Error) -> bool:
        request = ResolveRequestRequest(request_id=request_id, durability=self._settings.durability)
        while True:
            try:
                reply = await self._session.call(
                    "ResolveRequest", request, ResolveRequestResponse, Effect.READ, self._backoff
                )
                return reply.applied
            except Tampered:
                raise
            except Error as error:
                may_pass = _is_transient(error) or _may_have_committed(error)
                if not (may_pass and await self._backoff.pause()):
                    raise OutcomeUnknown(
                        f"the transaction may or may not have committed: {doubt}; and then: {error}"
                    ) from error

    def _go_again_after(self, failure: Error | None) -> None:
        if failure is not None and (_is_transient(failure) or self._was_denied_a_lock(failure)):
            raise _Again(failure)

    def _was_denied_a_lock(self, error: Error) -> bool:
        """A lock takes the right to write, which the client may lack on keys that it only reads."""
        return self._locks_reads and isinstance(error, PermissionDenied)


def _is_transient(error: Error) -> bool:
    return is_endpoints_fault(error) or isinstance(error, Conflict | Busy)


def _may_have_committed(error: Error) -> bool:
    """A store may close just after a commit, and a reason that is not known here shows nothing."""
    is_unknown = type(error) is StoreError
    return leaves_doubt(error) or is_unknown or isinstance(error, Closed | Unspecified)

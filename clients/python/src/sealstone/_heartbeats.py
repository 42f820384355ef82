"""The heartbeats that the store must still satisfy.

A heartbeat is forgotten only when another is known to cover it. That is so if the other came in the
reply to a request that expected the first, or is a later one from the same run of the server. A
higher sequence number alone is not enough, because a fork can grow past the history it replaced.
"""

import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ._wire import Heartbeat


class _Known(NamedTuple):
    token: str
    run: int | None = None
    sequence: int = 0


class Heartbeats:
    """There is at most one, except at first and just after calls that overlapped a restart."""

    def __init__(self, saved: Iterable[str]) -> None:
        self._known = [_Known(token) for token in saved]
        self._lock = threading.Lock()

    def expected(self) -> list[str]:
        """The tokens for the next request, in the order in which they arrived."""
        with self._lock:
            return [it.token for it in self._known]

    def observe(self, checked: Sequence[str], reply: Heartbeat) -> None:
        """Records the heartbeat of a reply to a request that expected the tokens `checked`."""
        with self._lock:
            if any(it.run == reply.run and it.sequence > reply.sequence for it in self._known):
                return
            kept = [it for it in self._known if it.run != reply.run and it.token not in checked]
            self._known = [*kept, _Known(reply.token, reply.run, reply.sequence)]

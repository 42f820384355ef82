"""Decides whether a call that has failed may be sent again, and what it raises if not.

- A try has had no effect if it found no connection, or if the store answered UNAVAILABLE. Any call
  may then be sent again.
- After a try that may have had an effect, the call's `Effect` decides.
- Once a write is in doubt, only a success settles it. A later refusal says nothing about the
  earlier try, so the call raises `OutcomeUnknown`.
"""

import enum

from ._status import is_endpoints_fault, leaves_doubt
from .errors import Busy, Closed, Error, OutcomeUnknown, StoreError, Tampered


class Effect(enum.Enum):
    """What a call does to the store."""

    READ = enum.auto()
    """It changes nothing."""
    REPEATABLE = enum.auto()
    """It carries a request id, or does no harm if it is applied twice."""
    ONCE = enum.auto()
    """It must not be applied twice, and the store could not tell a repeat."""


class Failures:
    """What the failed tries of one call have shown."""

    def __init__(self, effect: Effect) -> None:
        self._effect = effect
        self._doubt: Error | None = None
        self._telling: Error | None = None

    def allow_another_try(self, error: Error) -> bool:
        """Records a failure, and says whether the call may be sent again."""
        if self._telling is None or _weight(self._telling) <= _weight(error):
            self._telling = error
        if self._effect is not Effect.READ and leaves_doubt(error):
            self._doubt = self._doubt or error
            return self._effect is Effect.REPEATABLE
        # A write in doubt is worth waiting for, and its lost try may hold the client's share.
        return is_endpoints_fault(error) or (self._doubt is not None and isinstance(error, Busy))

    def out_of_time(self, last: Error) -> Error:
        """The error for a call that has no time for another try."""
        return self.conclude(self._telling or last)

    def conclude(self, error: Error) -> Error:
        """The error for a call that ends with `error`."""
        # These two leave the outcome open already, and tampering must not be hidden.
        if self._doubt is None or isinstance(error, OutcomeUnknown | Tampered):
            return error
        causes = error if error is self._doubt else f"{self._doubt}; and then: {error}"
        return OutcomeUnknown(f"the write may or may not have been applied: {causes}")


def _weight(error: Error) -> int:
    """A server's answer says more than its absence, and a lost quorum more than one shutdown."""
    if isinstance(error, Closed):
        return 1
    return 2 if isinstance(error, StoreError) else 0

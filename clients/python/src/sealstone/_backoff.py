"""Pauses between tries, for a limited time."""

import random
import time

from ._runtime import Runtime

_FIRST_PAUSE = 0.001
_MAX_PAUSE = 0.25
# The program's own seed neither steers this nor is disturbed by it.
_random = random.SystemRandom()


class Backoff:
    def __init__(self, runtime: Runtime, limit: float) -> None:
        self._runtime = runtime
        self._end = time.monotonic() + limit
        self._longest_pause = _FIRST_PAUSE

    def time_left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    async def pause(self) -> bool:
        """Backs off, and says whether there is time for another try."""
        if not self.time_left():
            return False
        await self._runtime.sleep(_random.uniform(0, self._longest_pause))
        self._longest_pause = min(_MAX_PAUSE, 2 * self._longest_pause)
        return True

"""Gives the asyncio client the blocking one's shape, so that each test runs against both."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from sealstone import aio


class Loop:
    """An event loop on a thread of its own."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(32))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def connect(self, *arguments, **options):
        return self.adapt(aio.connect(*arguments, **options))

    def adapt(self, value):
        if inspect.isawaitable(value):
            value = asyncio.run_coroutine_threadsafe(_wait(value), self._loop).result()
        if inspect.isasyncgen(value):
            return self._iterate(value)
        return Bridge(self, value) if isinstance(value, aio.Client | aio.Transaction) else value

    def close(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _iterate(self, entries):
        try:
            while entry := self.adapt(anext(entries, None)):
                yield entry
        finally:
            self.adapt(entries.aclose())


class Bridge:
    def __init__(self, loop, inner):
        self._loop = loop
        self._inner = inner

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        if not callable(member):
            return member
        return lambda *arguments, **options: self._loop.adapt(member(*arguments, **options))

    def transact(self, work, **options):
        def attempt(tx):
            return asyncio.to_thread(work, self._loop.adapt(tx))

        return self._loop.adapt(self._inner.transact(attempt, **options))

    @contextmanager
    def batch(self):
        manager = self._inner.batch()
        try:
            yield self._loop.adapt(manager.__aenter__())
        except Exception as error:
            if not self._loop.adapt(manager.__aexit__(type(error), error, None)):
                raise
        else:
            self._loop.adapt(manager.__aexit__(None, None, None))


async def _wait(awaitable):
    return await awaitable

"""A scan, which is one stream of pages from one snapshot."""

from contextlib import suppress

from ._endpoints import Route
from ._failures import Effect
from ._runtime import Stream
from ._session import Session
from ._wire import ScanRequest, ScanResponse
from .errors import Error


class Pages:
    """Until its first page has come, a scan can move to another endpoint. No other has its rest."""

    def __init__(self, session: Session, request: ScanRequest) -> None:
        self._session = session
        self._request = request
        self._source: tuple[Route, Stream] | None = None
        self.has_more = True

    async def next(self) -> list[tuple[bytes, bytes]]:
        if self._source is None:
            return await self._session.send(self._open, Effect.READ)
        route, stream = self._source
        with self._session.endpoints.watching(route):
            return await self._read(stream)

    def cancel(self) -> None:
        if self._source is not None:
            self._source[1].cancel()

    async def _open(self, route: Route) -> list[tuple[bytes, bytes]]:
        self.cancel()
        stream = route.channel.stream("Scan", self._session.encode(self._request))
        self._source = route, stream
        return await self._read(stream)

    async def _read(self, stream: Stream) -> list[tuple[bytes, bytes]]:
        page = self._session.decode(await stream.receive(), ScanResponse, self._request.expect)
        if page.last:
            self.has_more = False
            # Reading the trailers ends the stream without a reset. The scan is whole regardless.
            with suppress(Error):
                await stream.receive()
        return [(entry.key, entry.value) for entry in page.entries]

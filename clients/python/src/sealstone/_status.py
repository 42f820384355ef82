"""Turns gRPC's failures into this package's, and says what each one shows."""

from collections.abc import Iterable

import grpc

from . import errors
from .errors import ConnectionFailed, Error, StoreError, Unreachable

_BY_REASON = {
    kind.reason: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, StoreError) and kind is not StoreError
    if "reason" in vars(kind)
}
# Only these words of grpcio tell a call that found no connection from one that lost it. If they
# change, a write is reported as in doubt when it is not, which is the safe mistake.
_NO_CONNECTION = ("failed to connect to all addresses", "DNS resolution failed", "errors resolving")
# A sealed server says this to a client that reaches it through a proxy which ends TLS.
_SEALED = "the server is sealed"
_HINTS = {
    "CERTIFICATE_VERIFY_FAILED": " is sealed, or its certificate is not from the trusted CA",
    "Unwrap failed": " may have refused the client's certificate, or the lack of one",
}


def error_of(
    url: str, status: grpc.StatusCode, details: str | None, trailers: Iterable[object] | None
) -> Error:
    """The exception for a call to `url` that has ended in this way."""
    # The server's words may be printed on a terminal.
    text = "".join(it if it.isprintable() else "\ufffd" for it in details or "")
    error = _from_store(text, trailers or ()) or _from_transport(url, status, text)
    error.status = status
    return error


def _from_store(text: str, trailers: Iterable[object]) -> Error | None:
    for trailer in trailers:
        match trailer:
            case ("sealstone-reason", str(reason)):
                kind = _BY_REASON.get(reason)
                error = kind(text) if kind else StoreError(f"{text} ({reason!r})")
                error.reason = reason
                return error
    return None


def _from_transport(url: str, status: grpc.StatusCode, text: str) -> Error:
    if status == grpc.StatusCode.UNIMPLEMENTED:
        return Unreachable(f"{url} serves no store, and may be sealed: {text or status.name}")
    if status == grpc.StatusCode.UNAVAILABLE and text.startswith(_SEALED):
        return Unreachable(f"{url}: {text}")
    if status == grpc.StatusCode.UNAVAILABLE and text.startswith(_NO_CONNECTION):
        hint = next((hint for words, hint in _HINTS.items() if words in text), "")
        return Unreachable(f"{url}{hint}: {text}")
    return ConnectionFailed(f"{url}: {text} ({status.name})")


def is_endpoints_fault(error: Error) -> bool:
    """Whether another endpoint, or a later try, may not fail in this way.

    The store answers UNAVAILABLE only when it has done nothing, so that covers `Closed`,
    `NoQuorum`, and any such reason of a later release.
    """
    if isinstance(error, StoreError):
        return error.status == grpc.StatusCode.UNAVAILABLE
    return isinstance(error, ConnectionFailed)


def leaves_doubt(error: Error) -> bool:
    """Whether a write may have been applied, though its try has failed with `error`."""
    is_lost = isinstance(error, ConnectionFailed) and not isinstance(error, Unreachable)
    return is_lost or isinstance(error, errors.OutcomeUnknown)

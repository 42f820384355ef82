"""Turns arguments into the fields of requests."""

from dataclasses import dataclass
from typing import Literal, TypedDict

from . import _wire as wire

Data = str | bytes | bytearray | memoryview
Durability = Literal["buffered", "synced", "stable"]
Freshness = Literal["local", "fresh"]


@dataclass(frozen=True)
class Settings:
    """What a view of a client adds to each of its calls."""

    keyspace: str = ""
    durability: wire.Durability = wire.DURABILITY_UNSPECIFIED
    freshness: wire.Freshness = wire.FRESHNESS_UNSPECIFIED


class Selection(TypedDict, total=False):
    prefix: bytes
    range: wire.KeyRange


def to_bytes(data: Data) -> bytes:
    """Text is stored as UTF-8."""
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if not isinstance(data, str):
        raise TypeError(f"a key or value must be str or bytes, not {type(data).__name__}")
    try:
        return data.encode()
    except UnicodeEncodeError:
        pass
    # Python's own exception holds the whole text, so this one is not chained to it.
    raise ValueError("a key or value has a lone surrogate, which UTF-8 cannot encode")


def keyspace(name: str) -> str:
    """A server takes no name to mean `default`, which a variable that is not set must not reach."""
    if not isinstance(name, str):
        raise TypeError(f"a keyspace's name must be str, not {type(name).__name__}")
    if not name:
        raise ValueError("a keyspace's name must not be empty")
    return name


def optional_bytes(data: Data | None) -> bytes | None:
    return None if data is None else to_bytes(data)


def key_range(start: Data | None, end: Data | None) -> wire.KeyRange:
    return wire.KeyRange(start=optional_bytes(start), end=optional_bytes(end))


def selection(prefix: Data | None, start: Data | None, end: Data | None) -> Selection:
    if prefix is None:
        return {"range": key_range(start, end)}
    if start is not None or end is not None:
        raise ValueError("a scan takes either `prefix`, or `start` and `end`")
    return {"prefix": to_bytes(prefix)}


def durability(level: Durability) -> wire.Durability:
    match level:
        case "buffered":
            return wire.DURABILITY_BUFFERED
        case "synced":
            return wire.DURABILITY_SYNCED
        case "stable":
            return wire.DURABILITY_STABLE
    raise ValueError("a durability is 'buffered', 'synced' or 'stable'")


def freshness(level: Freshness) -> wire.Freshness:
    match level:
        case "local":
            return wire.FRESHNESS_LOCAL
        case "fresh":
            return wire.FRESHNESS_FRESH
    raise ValueError("a freshness is 'local' or 'fresh'")


def millis(seconds: float | None) -> int:
    """On the wire 0 stands for the default, so a timeout is at least one millisecond."""
    return 0 if seconds is None else int(min(max(1, seconds * 1000), 2**32 - 1))

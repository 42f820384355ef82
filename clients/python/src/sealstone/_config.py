"""Reads the arguments of `connect`, and chooses gRPC's settings."""

import os
import re
import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

from .errors import ConfigError

MAX_MESSAGE_SIZE = 80 << 20

StrPath = str | os.PathLike[str]

_URL = re.compile(r"(https?)://([\w.-]+|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?/?")
_FORM = "write https://HOST:PORT, or http://HOST:PORT for plaintext"


@dataclass(frozen=True)
class Endpoint:
    """All that it takes to open a channel to one server."""

    url: str
    target: str
    credentials: grpc.ChannelCredentials | None
    options: list[tuple[str, int]]


def configure(
    endpoints: str | Iterable[str], identity: StrPath | None, ca: StrPath | None
) -> list[Endpoint]:
    """Checks the arguments, and reads the files that they name."""
    if isinstance(endpoints, str):
        entries = endpoints.strip().removesuffix(",")
        endpoints = entries.split(",") if entries else []
    urls = [url.strip() for url in endpoints]
    if not urls:
        raise ConfigError(f"no endpoint was given; {_FORM}")
    targets = [_target(url) for url in urls]
    is_https = {url.startswith("https") for url in urls}
    if len(is_https) > 1:
        raise ConfigError("the endpoints mix http:// and https://; use one for all")
    credentials = _credentials(is_https.pop(), identity, ca)
    options = _options(has_others=len(urls) > 1)
    return [Endpoint(*names, credentials, options) for names in zip(urls, targets, strict=True)]


def _target(url: str) -> str:
    match = _URL.fullmatch(url)
    if not match or int(match[3] or 0) > 65535:
        raise ConfigError(f"{url!r} is not an endpoint; {_FORM}")
    scheme, host, port = match.groups()
    # Without a scheme of its own, gRPC would take a host such as `unix` for one.
    return f"dns:///{host}:{port or (443 if scheme == 'https' else 80)}"


def _credentials(
    is_https: bool, identity: StrPath | None, ca: StrPath | None
) -> grpc.ChannelCredentials | None:
    if ca is None and identity is not None:
        ca = Path(identity, "ca.pem")
    if not is_https:
        if ca is not None:
            raise ConfigError("certificates were given, but http:// is plaintext; use https://")
        return None
    if ca is None:
        raise ConfigError("https:// needs `identity`, or in `ca` the CA of the server")
    # gRPC would find a bad file only in connecting, and given no roots would trust the public CAs.
    check = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with _reading(f"the CA in {ca}"):
        check.load_verify_locations(ca)
        roots = Path(ca).read_bytes()
    if identity is None:
        return grpc.ssl_channel_credentials(roots)
    chain, key = Path(identity, "client.pem"), Path(identity, "client.key")
    with _reading(f"client.pem and client.key in {identity}"):
        check.load_cert_chain(chain, key, password="")
        return grpc.ssl_channel_credentials(roots, key.read_bytes(), chain.read_bytes())


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot use {what}: {error.strerror}") from None


def _options(has_others: bool) -> list[tuple[str, int]]:
    # A silent endpoint is given up sooner if there is another to turn to.
    connect_ms, quiet_ms, ping_ms = (3000, 1000, 2000) if has_others else (10_000, 30_000, 20_000)
    return [
        ("grpc.max_receive_message_length", MAX_MESSAGE_SIZE),
        # With no policy, gRPC repeats only a call that the server has not seen. DNS could set one.
        ("grpc.service_config_disable_resolution", 1),
        ("grpc.enable_http_proxy", 0),
        # Otherwise clients share connections, and so their failures and the server's limits.
        ("grpc.use_local_subchannel_pool", 1),
        # Despite its name, this one is the time limit for opening a connection.
        ("grpc.min_reconnect_backoff_ms", connect_ms),
        # Calls fail at once until the next attempt to connect, by default for up to two minutes.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 500),
        ("grpc.dns_min_time_between_resolutions_ms", 1000),
        ("grpc.keepalive_time_ms", quiet_ms),
        # Which of these two limits a ping depends on the release of grpcio.
        ("grpc.keepalive_timeout_ms", ping_ms),
        ("grpc.http2.ping_timeout_ms", ping_ms),
        ("grpc.http2.max_pings_without_data", 0),
    ]

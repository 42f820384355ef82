"""What the tests share. One that takes `connect` or `db` runs with each of the two clients."""

import socket
from contextlib import ExitStack, closing

import pytest
from bridge import Loop
from proxy import Proxy
from servers import Site

import sealstone


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture
def server(site):
    return site.serve()


@pytest.fixture
def proxy(server):
    with closing(Proxy(server)) as proxy:
        yield proxy


@pytest.fixture
def dead():
    """An address that refuses connections, and that no other program can take meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def in_order(monkeypatch):
    """Has a client begin with its first endpoint, however slowly a busy machine answers."""
    monkeypatch.setattr("sealstone._endpoints._HEAD_START", 10)


@pytest.fixture(scope="session")
def loop():
    with closing(Loop()) as loop:
        yield loop


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, loop):
    api = sealstone if request.param == "blocking" else loop
    with ExitStack() as clients:

        def connect(*arguments, **options):
            return clients.enter_context(closing(api.connect(*arguments, **options)))

        yield connect


@pytest.fixture
def db(server, connect):
    return connect(server.url)

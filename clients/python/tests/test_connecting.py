"""Lists of endpoints, and those that do not answer."""

import socket

import pytest
from servers import eventually

import sealstone


@pytest.mark.parametrize(
    ("endpoints", "options", "words"),
    [
        (" ", {}, "no endpoint"),
        ("{0}", {}, "not an endpoint"),
        ("http://127.0.0.1:65536", {}, "not an endpoint"),
        ("http://{0},,http://{0}", {}, "not an endpoint"),
        ("http://{0},https://{0}", {}, "mix"),
        ("http://{0}", {"identity": "app"}, "plaintext"),
        ("https://{0}", {}, "needs `identity`"),
        ("https://{0}", {"identity": "absent"}, "absent/ca.pem: No such file"),
        ("https://{0}", {"ca": __file__}, "cannot use the CA"),
    ],
)
def test_unusable_settings_are_refused(dead, connect, endpoints, options, words):
    with pytest.raises(sealstone.ConfigError, match=words):
        connect(endpoints.format(dead), **options)


def test_one_endpoint_that_answers_is_enough(server, dead, connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        db = connect(f"http://{dead}, http://127.0.0.1:{silent.getsockname()[1]}, {server.url}/,")
        assert db.compare_and_swap("key", None, "value")


def test_a_failure_to_connect_names_each_endpoint(dead, connect):
    urls = [f"http://{dead}", f"http://{dead.replace('127.0.0.1', 'localhost')}"]
    with pytest.raises(sealstone.ConnectionFailed) as raised:
        connect(urls)
    assert all(url in str(raised.value) for url in urls)


def test_a_write_that_found_no_connection_is_not_in_doubt(server, db):
    def has_let_go():
        with pytest.raises(sealstone.ConnectionFailed) as raised:
            db.transact(id, retry_for=0)
        return isinstance(raised.value, sealstone.Unreachable)

    server.kill()
    eventually(has_let_go)
    with pytest.raises(sealstone.Unreachable):
        db.compare_and_swap("key", None, "value")
    server.start()
    assert db.compare_and_swap("key", None, "value")


def test_the_first_write_after_a_restart_finds_the_new_server(server, db):
    db.put("key", "before")
    server.kill()
    server.start()
    assert db.compare_and_swap("key", "before", "after")


def test_a_proxy_in_the_environment_is_ignored(server, dead, connect, monkeypatch):
    for name in "no_proxy", "no_grpc_proxy":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("grpc_proxy", f"http://{dead}")
    assert connect(server.url).keyspaces() == ["default"]

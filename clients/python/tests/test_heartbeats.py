"""A host that brings back an old copy, or another history, is caught without being asked."""

import pytest

import sealstone
from sealstone import _wire as wire
from sealstone._heartbeats import Heartbeats

CALLS = [
    lambda db: db.get("balance"),
    lambda db: db.multi_get(["balance"]),
    lambda db: list(db.scan()),
    lambda db: db.put("balance", "1"),
    lambda db: db.compare_and_swap("balance", "100", "1"),
    lambda db: db.transact(lambda tx: tx.put("balance", "1")),
    lambda db: db.keyspace("default").durability("buffered").delete("balance"),
    lambda db: db.create_keyspace("users"),
    lambda db: db.heartbeat(),
]


def test_every_call_refuses_an_old_copy(server, connect):
    db = connect(server.url)
    db.put("balance", "100")
    old = server.copy("old")
    db.put("balance", "0")
    server.restart_on(old)
    for call in CALLS:
        with pytest.raises(sealstone.RolledBack):
            call(db)
    assert connect(server.url).get("balance") == b"100"


def test_every_reply_is_remembered(server, connect):
    old = server.copy("old")
    connect(server.url).put("balance", "100")
    clients = [connect(server.url) for _ in CALLS]
    for call, db in zip(CALLS, clients, strict=True):
        call(db)
    server.restart_on(old)
    for db in clients:
        with pytest.raises(sealstone.RolledBack):
            db.get("balance")


def test_a_fork_is_refused_though_it_has_grown_longer(server, connect):
    db = connect(server.url)
    old = server.copy("old")
    db.put("balance", "0")
    server.restart_on(old)
    other = connect(server.url)
    for _ in range(5):
        other.put("balance", "100")
    with pytest.raises(sealstone.Forked):
        db.get("balance")


def test_failing_over_to_an_old_copy_is_refused(site, server, connect, in_order):
    server.copy("old")
    db = connect([server.url, site.serve(directory="old").url])
    db.put("balance", "0")
    server.kill()
    with pytest.raises(sealstone.RolledBack):
        db.get("balance")


def test_a_saved_heartbeat_guards_a_later_client(site, server, connect):
    old = server.copy("old")
    db = connect(server.url)
    assert db.last_heartbeat is None
    db.put("balance", "0")
    saved = [db.last_heartbeat, db.heartbeat(), site.run(f"heartbeat --endpoint {server.url}")]
    assert connect(server.url, expect=saved).get("balance") == b"0"
    server.restart_on(old)
    for token in saved:
        with pytest.raises(sealstone.RolledBack):
            connect(server.url, expect=token).get("balance")


def test_an_empty_heartbeat_is_not_taken_for_none(server, connect):
    with pytest.raises(sealstone.InvalidInput):
        connect(server.url, expect="").get("balance")
    with pytest.raises(TypeError):
        connect(server.url, expect=b"")


def heartbeat(run, sequence):
    return wire.Heartbeat(token=f"{run}/{sequence}", run=run, sequence=sequence)


def test_a_late_reply_does_not_replace_a_newer_one():
    known = Heartbeats(["saved"])
    for sequence in 7, 9, 8:
        known.observe(["saved"], heartbeat(1, sequence))
    assert known.expected() == ["1/9"]


def test_replies_from_two_runs_are_kept_until_one_store_satisfies_both():
    known = Heartbeats([])
    known.observe([], heartbeat(1, 5))
    known.observe([], heartbeat(2, 9))
    assert known.expected() == ["1/5", "2/9"]
    known.observe(known.expected(), heartbeat(2, 9))
    assert known.expected() == ["2/9"]

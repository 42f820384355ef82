"""Reads and writes on one server."""

import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import sealstone
from sealstone import Batch, Swap

MIB = 1 << 20


def keys(entries):
    return b"".join(key for key, _ in entries)


def test_text_and_bytes_name_the_same_key(db):
    db.put("größe", b"\x00\xff")
    db.put(bytearray(b"empty"), memoryview(b""))
    assert db.get("größe".encode()) == b"\x00\xff"
    assert db.multi_get(["empty", "absent", "größe"]) == [b"", None, b"\x00\xff"]
    db.delete("größe")
    assert (db.get("größe"), db.get("empty")) == (None, b"")


def test_scans_select_order_and_limit(db):
    for key in "abcd":
        db.put(key, key.upper())
    assert list(db.scan("b")) == [(b"b", b"B")]
    assert keys(db.scan()) == b"abcd"
    assert keys(db.scan(start="b", end="d")) == b"bc"
    assert keys(db.scan(start="b", reverse=True, limit=2)) == b"dc"
    assert keys(db.scan(end="")) == keys(db.scan(limit=0)) == b""
    db.delete_range("a", "b")
    db.delete_range("d", None)
    assert keys(db.scan()) == b"bc"


def test_a_scan_of_many_pages_is_one_snapshot(db):
    with db.batch() as batch:
        for number in range(200):
            batch.put(f"{number:03}", bytes(10_000))
    entries = db.scan()
    next(entries)
    db.delete_range("", None)
    assert len(list(entries)) == 199


def test_a_batch_is_all_or_nothing(db):
    users = db.create_keyspace("users")
    with db.batch() as batch:
        batch.put("a", "1").put("b", "2").delete("a").put("ada", "1815", keyspace="users")
    with pytest.raises(ZeroDivisionError), db.batch() as batch:
        batch.put("c", "3").put("d", str(1 / 0))
    with pytest.raises(sealstone.NoSuchKeyspace):
        db.write(Batch().put("e", "5").put("f", "6", keyspace="absent"))
    assert (keys(db.scan()), keys(users.scan())) == (b"b", b"ada")


def test_a_request_id_is_applied_once(db):
    db.write(Batch().put("key", "first"), request_id="one")
    db.write(Batch().put("key", "second"), request_id="one")
    assert db.get("key") == b"first"
    assert (db.resolve_request("one"), db.resolve_request("two")) == (True, False)
    with pytest.raises(sealstone.InvalidInput):
        db.write(Batch().put("key", "third"), request_id="")


def test_a_swap_tells_absent_from_empty(db):
    assert db.compare_and_swap("key", "", "1") == Swap(False, None)
    assert db.compare_and_swap("key", None, "")
    refused = db.compare_and_swap("key", None, "2")
    assert not refused and refused.found == b""
    assert db.compare_and_swap("key", "", None)
    assert db.get("key") is None


def test_keyspaces_come_and_go(db):
    db.create_keyspace("users").put("ada", "1815")
    assert (db.get("ada"), db.keyspace("users").get("ada")) == (None, b"1815")
    assert db.keyspaces() == ["default", "users"]
    db.drop_keyspace("users")
    with pytest.raises(sealstone.NoSuchKeyspace) as raised:
        db.keyspace("users").get("ada")
    assert raised.value.reason == "REASON_NO_SUCH_KEYSPACE"


def test_durability_and_freshness_reach_the_server(db):
    db.durability("buffered").put("key", "value")
    assert db.freshness("local").get("key") == b"value"
    # The other two levels need witnesses.
    with pytest.raises(sealstone.InvalidInput):
        db.durability("stable").put("key", "value")
    with pytest.raises(sealstone.InvalidInput):
        db.freshness("fresh").get("key")


def test_the_largest_value_and_batch_pass(server, connect):
    # With retries, the batch is first refused as too large for a request id.
    db = connect(server.url, retry_for=15)
    value = bytes(range(256)) * (16 * MIB // 256)
    with db.batch() as batch:
        batch.put("a", value).put("b", value).put("c", value).put("d", value[:-1024])
    assert db.get("a") == value
    assert [len(value) for _, value in db.scan(start="c")] == [16 * MIB, 16 * MIB - 1024]


def test_what_is_too_large_is_refused(db):
    for size in 16 * MIB + 1, 81 * MIB:
        with pytest.raises(sealstone.LimitExceeded):
            db.put("key", bytes(size))
    assert db.get("key") is None


def test_mistakes_are_refused_without_showing_the_data(db):
    secret = "hunter2"
    for mistake, kind in [
        (lambda: db.put(secret, 7), TypeError),
        (lambda: db.put("key", [secret]), TypeError),
        (lambda: db.put("key", secret + "\ud800"), ValueError),
        (lambda: db.multi_get(secret), TypeError),
        (lambda: db.scan(secret, start=secret), ValueError),
        (lambda: db.durability("eventual"), ValueError),
        (lambda: db.keyspace(None), TypeError),
        (lambda: db.keyspace(""), ValueError),
        (lambda: db.transact(lambda tx: tx.keyspace("")), ValueError),
        (lambda: Batch().delete_range("", None, keyspace=None), TypeError),
    ]:
        with pytest.raises(kind) as raised:
            mistake()
        shown = [*traceback.format_exception(raised.value), repr(raised.value.__context__)]
        assert secret not in "".join(shown)
    assert secret not in repr(Swap(False, secret.encode())) + repr(Batch().put(secret, secret))
    assert keys(db.scan()) == b""


def test_threads_share_a_client(db):
    def write_and_read(number):
        db.put(str(number), str(number))
        return int(db.get(str(number)))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(write_and_read, range(100))) == list(range(100))


def test_a_closed_client_refuses_calls(db):
    view = db.keyspace("default")
    db.close()
    for call in lambda: view.put("a", "1"), lambda: list(db.scan()), lambda: db.transact(id):
        with pytest.raises(sealstone.ClientClosed):
            call()

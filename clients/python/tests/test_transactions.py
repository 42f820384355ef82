"""Transactions on one server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import sealstone


def increment(tx):
    count = int(tx.get("count") or 0) + 1
    tx.put("count", str(count))
    return count


def test_a_transaction_sees_its_writes_across_pages_and_keyspaces(db):
    log = db.create_keyspace("log")

    def work(tx):
        for number in range(20):
            tx.put(f"{number:02}", bytes(10_000))
        tx.delete("00")
        tx.delete_range("18", None)
        tx.keyspace("log").put("last", "")
        assert (tx.get("last"), tx.keyspace("log").get("last")) == (None, b"")
        assert db.get("01") is None
        return [int(key) for key, _ in tx.scan(reverse=True)]

    assert db.transact(work) == list(range(17, 0, -1))
    assert (len(list(db.scan())), log.get("last")) == (17, b"")


@pytest.mark.parametrize("pessimistic", [False, True])
def test_concurrent_increments_are_each_applied_once(db, pessimistic):
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: db.transact(increment, pessimistic=pessimistic), range(24))
    assert sorted(counts) == list(range(1, 25))


def test_a_transaction_that_keeps_losing_takes_locks(db):
    runs = []

    def work(tx):
        runs.append(increment(tx) if len(runs) < 8 else tx.get("count"))
        if len(runs) <= 8:
            return db.put("count", "0")
        with pytest.raises(sealstone.LockTimeout):
            db.transact(lambda other: other.get("count"), pessimistic=True, lock_timeout=0.01)

    db.transact(work)
    assert len(runs) == 9


def test_a_conflict_is_raised_when_the_time_is_up(db):
    def work(tx):
        increment(tx)
        db.put("count", "7")

    with pytest.raises(sealstone.Conflict):
        db.transact(work, retry_for=0)
    assert db.get("count") == b"7"


def test_an_exception_rolls_back_and_releases_the_locks(db):
    kept = []

    def work(tx):
        kept.append(tx)
        increment(tx)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        db.transact(work, pessimistic=True)
    assert db.transact(increment, pessimistic=True, lock_timeout=0) == 1
    with pytest.raises(sealstone.InvalidInput, match="has ended"):
        kept[0].get("count")


def test_a_failure_that_the_work_swallows_commits_nothing(db):
    def work(tx):
        increment(tx)
        with pytest.raises(sealstone.NoSuchKeyspace):
            tx.keyspace("absent").get("key")

    with pytest.raises(sealstone.NoSuchKeyspace):
        db.transact(work)
    assert db.get("count") is None


def test_a_silent_transaction_is_told_why_it_has_ended(db):
    def work(tx):
        increment(tx)
        # This waits for the lock, and so until the server has given the transaction up.
        db.put("count", "7")
        tx.get("count")

    with pytest.raises(sealstone.TransactionIdle):
        db.transact(work, pessimistic=True, idle_timeout=0.3)
    assert db.get("count") != b"1"


def test_a_transaction_outlasts_a_restart(server, db):
    runs = []

    def work(tx):
        runs.append(increment(tx))
        if len(runs) == 1:
            server.kill()
            server.start()
            tx.get("count")

    db.transact(work)
    assert (runs, db.get("count")) == ([1, 1], b"1")


def test_the_blocking_client_refuses_an_async_function(server):
    async def work(tx):
        await tx.put("key", "value")

    with sealstone.connect(server.url) as db, pytest.raises(TypeError, match=r"sealstone\.aio"):
        db.transact(work)

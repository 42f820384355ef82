"""Failover between three members."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from proxy import Proxy
from servers import Cluster, eventually
from test_transactions import increment


@pytest.fixture
def members(site):
    return Cluster(site).leader_first()


def test_no_write_is_lost_or_doubled_when_the_leader_dies(members, connect, in_order):
    db = connect(",".join(it.url for it in members))
    counts, stop = [], threading.Event()

    def write():
        while not stop.is_set():
            count = db.transact(increment)
            db.put(f"seen/{count}", "")
            counts.append(count)

    def go_on():
        goal = len(counts) + 10
        eventually(lambda: len(counts) >= goal or any(it.done() for it in writers))

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write) for _ in range(3)]
        try:
            go_on()
            members[0].kill()
            go_on()
        finally:
            stop.set()
    for writer in writers:
        writer.result()
    assert sorted(counts) == list(range(1, len(counts) + 1))
    assert int(db.get("count")) == len(list(db.scan("seen/"))) == len(counts)


def test_another_member_knows_a_write_whose_reply_died_with_the_leader(members, connect, in_order):
    leader, *others = members
    other = connect([it.url for it in others])

    def overwrite_and_kill():
        assert other.compare_and_swap("key", "mine", "theirs")
        leader.kill()

    with closing(Proxy(leader)) as proxy:
        db = connect([proxy.url, *(it.url for it in others)])
        proxy.lose_reply(then=overwrite_and_kill)
        db.put("key", "mine")
    assert (proxy.losses, db.get("key")) == (1, b"theirs")


def test_a_member_that_falls_silent_is_left(members, connect, in_order):
    db = connect([it.url for it in reversed(members)])
    db.put("key", "before")
    members[-1].pause()
    db.put("key", "after")
    assert db.get("key") == b"after"


def test_heartbeats_and_transactions_span_shards_and_members(site, connect, in_order):
    members = Cluster(site, "--split-at m").members
    db = connect([it.url for it in members])

    def move(tx):
        for key, step in [("a", -1), ("z", 1)]:
            tx.put(key, str(int(tx.get(key) or 0) + step))

    db.transact(move)
    members[0].kill()
    db.transact(move)
    assert list(db.scan()) == [(b"a", b"-2"), (b"z", b"2")]

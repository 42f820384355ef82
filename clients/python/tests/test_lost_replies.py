"""A connection breaks in the middle of a call."""

import threading

import pytest
from test_transactions import increment

import sealstone

pytestmark = pytest.mark.usefixtures("in_order")


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_write_is_sent_again_and_applied_once(server, proxy, connect, is_listed):
    db = connect([proxy.url, server.url]) if is_listed else connect(proxy.url, retry_for=15)
    other = connect(server.url)
    swaps = []
    proxy.lose_reply(then=lambda: swaps.append(other.compare_and_swap("key", "mine", "theirs")))
    db.put("key", "mine")
    # Had the repeat been applied, it would have undone the other client's write.
    assert swaps == [sealstone.Swap(True)] and db.get("key") == b"theirs"


def test_a_lost_request_is_sent_again(server, proxy, connect):
    db = connect([proxy.url, server.url])
    proxy.lose_request()
    db.put("key", "value")
    assert (proxy.losses, db.get("key")) == (1, b"value")


def test_reads_are_sent_again(server, proxy, connect):
    db = connect(proxy.url, retry_for=15)
    db.put("key", "value")
    proxy.lose_reply()
    assert db.get("key") == b"value"
    proxy.lose_reply()
    assert list(db.scan()) == [(b"key", b"value")]
    assert proxy.losses == 2


def test_with_one_endpoint_nothing_is_sent_twice(proxy, connect):
    writer, reader = connect(proxy.url), connect(proxy.url)
    proxy.lose_reply()
    with pytest.raises(sealstone.OutcomeUnknown):
        writer.put("key", "value")
    assert reader.get("key") == b"value"
    proxy.lose_reply()
    with pytest.raises(sealstone.ConnectionFailed):
        reader.get("key")


def test_a_swap_is_not_sent_again(server, proxy, connect):
    db, other = connect([proxy.url, server.url]), connect(server.url)
    proxy.lose_reply(then=lambda: other.delete("key"))
    with pytest.raises(sealstone.OutcomeUnknown):
        db.compare_and_swap("key", None, "value")
    assert db.get("key") is None


def test_a_later_refusal_does_not_settle_a_write(site, server, proxy, connect):
    db = connect([proxy.url, site.serve(directory="unrelated").url])
    db.get("key")
    proxy.lose_reply()
    with pytest.raises(sealstone.OutcomeUnknown, match="and then"):
        db.put("key", "value")
    with pytest.raises(sealstone.Forked):
        db.get("key")


def test_a_write_stays_in_doubt_when_the_time_is_up(server, proxy, connect):
    db = connect(proxy.url, retry_for=0.2)
    proxy.lose_reply(then=server.kill)
    with pytest.raises(sealstone.OutcomeUnknown):
        db.put("key", "value")


@pytest.mark.parametrize(("loss", "runs"), [("lose_reply", 1), ("lose_request", 2)])
def test_a_lost_commit_is_resolved(proxy, connect, loss, runs):
    db = connect(proxy.url)
    counts = []

    def work(tx):
        counts.append(increment(tx))
        if not proxy.losses:
            getattr(proxy, loss)()

    db.transact(work)
    assert (proxy.losses, counts, db.get("count")) == (1, [1] * runs, b"1")


def test_a_commit_that_cannot_be_resolved_is_in_doubt(server, proxy, connect):
    db = connect(proxy.url)

    def work(tx):
        increment(tx)
        proxy.lose_reply(then=server.kill)

    with pytest.raises(sealstone.OutcomeUnknown):
        db.transact(work, retry_for=0.2)
    server.start()
    assert db.get("count") == b"1"


def test_a_scan_that_is_cut_short_raises(server, proxy, connect):
    db = connect([proxy.url, server.url])
    with db.batch() as batch:
        for number in range(10):
            batch.put(str(number), bytes(100_000))
    entries = db.scan()
    cut = threading.Event()
    # The connection breaks only once the first page has been taken.
    proxy.lose_reply(after_bytes=500_000, then=cut.wait)
    next(entries)
    cut.set()
    with pytest.raises(sealstone.ConnectionFailed):
        list(entries)

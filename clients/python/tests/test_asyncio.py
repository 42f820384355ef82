"""What only tasks can do: overlap on one thread, and be cancelled."""

import asyncio

import pytest

import sealstone


def run(server, scenario):
    async def main():
        async with await sealstone.aio.connect(server.url) as db:
            await scenario(db)

    asyncio.run(main())


def test_concurrent_steps_of_a_transaction_get_their_own_replies(server):
    async def scenario(db):
        keys = [b"%02d" % number for number in range(50)]
        await asyncio.gather(*(db.put(key, key) for key in keys))
        assert await db.transact(lambda tx: asyncio.gather(*map(tx.get, keys))) == keys
        assert [key async for key, _ in db.scan()] == keys

    run(server, scenario)


def test_cancelling_a_transaction_rolls_it_back(server):
    async def scenario(db):
        has_written = asyncio.Event()

        async def work(tx):
            await tx.put("key", "value")
            has_written.set()
            await asyncio.Future()

        task = asyncio.create_task(db.transact(work, pessimistic=True))
        await has_written.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await db.compare_and_swap("key", None, "other")

    run(server, scenario)


def test_a_cancelled_step_ends_its_transaction(server):
    async def work(tx):
        step = asyncio.create_task(tx.put("key", "value"))
        server.pause()
        await asyncio.sleep(0)
        step.cancel()
        await asyncio.wait([step])

    async def scenario(db):
        with pytest.raises(sealstone.InvalidInput, match="has ended"):
            await db.transact(work)

    run(server, scenario)


def test_a_transaction_that_ended_while_the_loop_was_held_up_is_told_why(server):
    async def work(tx):
        await tx.put("key", "value")
        # This blocks the loop until the server has given the transaction up.
        with sealstone.connect(server.url) as blocking:
            blocking.put("key", "other")
        await tx.get("key")

    async def scenario(db):
        with pytest.raises(sealstone.TransactionIdle):
            await db.transact(work, pessimistic=True, idle_timeout=0.3, retry_for=0)

    run(server, scenario)


def test_closing_the_client_fails_a_call_and_cancels_no_task(server):
    async def scenario(db):
        server.pause()
        write = asyncio.create_task(db.put("key", "value"))
        await asyncio.sleep(0)
        await db.close()
        with pytest.raises(sealstone.OutcomeUnknown):
            await write

    run(server, scenario)


def test_a_task_that_is_cancelled_before_a_close_stays_cancelled(server):
    async def scenario(db):
        server.pause()
        write = asyncio.create_task(db.put("key", "value"))
        await asyncio.sleep(0)
        write.cancel()
        await db.close()
        await asyncio.wait([write])
        assert write.cancelled()

    run(server, scenario)


def test_the_blocking_client_works_inside_an_event_loop(server):
    async def scenario(db):
        with sealstone.connect(server.url) as blocking:
            blocking.transact(lambda tx: tx.put("key", "value"))
        assert await db.get("key") == b"value"

    run(server, scenario)

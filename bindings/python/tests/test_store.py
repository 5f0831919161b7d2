import asyncio
import random
from pathlib import Path

import demystify_platform_state as peer
import pytest

import retide.store as ours
from retide import StoreError
from retide.store import Entry, Mark, Store

HOUR = 3_600_000


async def script(state, module, pass_time):
    """Coordination calls at random, and what each answered. Readings of a clock are given to the nearest hour."""
    dice, answers, held, unsubscribers, heard = random.Random(7), [], [], [], []

    def item(found):
        return found and (found.id, found.payload, found.priority, found.ts)

    def lease(found):
        return found and (found.id, found.value)

    async def ttl(key):
        left = await state.kv.ttl(key)
        return left and round(left / HOUR)

    async def reserve(key):
        reservation = await state.counter.reserve(key, dice.randrange(40), limit=100)
        held.extend([reservation] if reservation else [])
        return reservation and (reservation.key, reservation.amount)

    async def subscribe(channel):
        nth = len(unsubscribers)
        unsubscribers.append(await state.pubsub.subscribe(channel, lambda message: heard.append((nth, message))))

    async def publish(channel):
        heard.clear()
        return await state.pubsub.publish(channel=channel, message=f"é{len(answers)}"), sorted(heard)

    async def mapped(spell, call):
        answer = await call
        return [spell(each) for each in answer] if isinstance(answer, list) else spell(answer)

    held.append(module.Reservation("r0", "a", 5))
    await subscribe("a")
    calls = [
        lambda key: state.kv.set(
            key, dice.choice(["", "x", "é\0"]), ttl_ms=dice.choice([None, 0, HOUR, 2.0 * HOUR + 0.5])
        ),
        lambda key: state.kv.get(key=key),
        state.kv.delete,
        ttl,
        state.counter.get,
        lambda key: state.counter.incrby(key, delta=dice.randrange(-40, 20)),
        reserve,
        lambda _: state.counter.reconcile(dice.choice(held), actual=dice.randrange(50)),
        lambda _: state.counter.release(reservation=dice.choice(held)),
        *[
            lambda key: state.queue.enqueue(
                key,
                module.QueueItemInput(dice.choice("xy"), str(len(answers))),
                dice.randrange(-2, 3),
                ts=dice.choice([-1, 1, 2.5]),
            )
        ]
        * 2,
        lambda key: mapped(item, state.queue.drain(queue=key, max=dice.randrange(-1, 3))),
        lambda key: mapped(item, state.queue.peek(key)),
        state.queue.depth,
        lambda key: mapped(
            lease, state.registry.register(id=key, value=str(len(answers)), ttl_ms=dice.choice([0, HOUR]))
        ),
        lambda key: state.registry.renew(key, dice.choice([0, HOUR, HOUR])),
        lambda key: mapped(lease, state.registry.get(key)),
        lambda _: mapped(lease, state.registry.list()),
        state.registry.evict,
        subscribe,
        publish,
        lambda _: dice.choice(unsubscribers)(),
    ]
    for _ in range(900):
        answers.append(await dice.choice(calls)(dice.choice("abc")))
    await state.kv.set("brief", "x", 20)
    await state.registry.register("brief", "x", 20)
    await pass_time(60)
    answers += [
        await state.kv.get("brief"),
        await state.registry.renew("brief", HOUR),
        await state.registry.get("brief"),
    ]
    return answers


def test_one_script_gives_the_same_answers_as_demystify_platform_state(url):
    async def run(state, module):
        return await script(state, module, lambda ms: asyncio.sleep(ms / 1000))

    assert asyncio.run(run(Store(url), ours)) == asyncio.run(run(peer.create_memory_state(), peer))


def test_a_manual_clock_gives_the_same_times_too():
    async def run(make, module):
        clock = module.ManualClock(1000)
        state = make(clock)
        await state.kv.set("k", "v", 50)
        await state.queue.enqueue("q", module.QueueItemInput("id", "x"), 0)
        answers = [(await state.registry.register("r", "v", 50)).expiresAt, (await state.queue.peek("q")).ts]
        for step in (49, 1):
            clock.advance(step)
            answers += [await state.kv.ttl("k"), len(await state.registry.list())]
        return answers

    theirs = asyncio.run(run(peer.create_memory_state, peer))
    assert asyncio.run(run(lambda clock: Store("memory:", clock=clock), ours)) == theirs == [1050, 1000, 1, 1, None, 0]


def test_latest_state(url):
    async def run():
        async with Store(url) as store:
            assert (await store.latest.put("pump", 2**62 + 1, {"rpm": [1.5, None]}, operation_id="o")).changed
            assert (await store.latest.put("pump", 2**62)).status == "stale"
            record = await store.latest.get("pump")
            assert (record.event_time, record.value, record.operation_id) == (2**62 + 1, {"rpm": [1.5, None]}, "o")
            await store.latest.end("fan", 2.5, "unplugged")
            blocked = await store.latest.put("fan", 2)
            assert (blocked.status, blocked.accepted, blocked.current) == (
                "blocked-by-terminal",
                False,
                Mark("terminal", 2.5),
            )
            assert await store.latest.get("absent") is None

    asyncio.run(run())


def test_the_log_is_followed_through_a_cancelled_wait_an_archive_and_a_trim(url, tmp_path):
    async def run():
        async with Store(url) as store:
            topic = store.topic("orders")
            follower = topic.follow()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(follower), 0.02)
            waiting = asyncio.ensure_future(anext(follower))
            assert await topic.append(["é", b"\xff", "c"], after=0) == 3 == await topic.last_seq()
            first = await waiting
            assert [first, await anext(follower)] == [
                Entry(1, first.created_at, "é".encode()),
                Entry(2, first.created_at, b"\xff"),
            ]
            assert await topic.trim(keep=2) == 1
            assert await topic.archive(tmp_path / "old", keep=1) == 2
            assert [entry.seq for entry in await topic.read(1, 10)] == [2, 3]
            with pytest.raises(StoreError) as raised:
                await topic.read(0, 10)
            assert (raised.value.code, raised.value.floor, raised.value.may_have_written) == ("trimmed", 1, False)
            await topic.save_cursor("billing", 2)
            assert (await topic.cursor("billing"), await store.topics(), await topic.drop()) == (2, ["orders"], True)

    asyncio.run(run())


def test_racing_callers_keep_to_a_budget_and_one_gets_the_lease(url):
    async def run():
        async with Store(url) as store:
            held = await asyncio.gather(*(store.counter.reserve("budget", 7, 100) for _ in range(50)))
            leases = await asyncio.gather(*(store.registry.acquire("job", str(n), HOUR) for n in range(20)))
            [lease] = filter(None, leases)
            assert not await store.registry.renew("job", HOUR, token=lease.token + 1)
            return sum(map(bool, held))

    assert asyncio.run(run()) == 14


def test_a_handler_that_raises_misses_nothing_after(caplog):
    async def run():
        store, heard = Store("memory:"), []
        await store.pubsub.subscribe("c", lambda message: heard.append(int(message)))
        for message in ["x", *map(str, range(2000))]:
            await store.pubsub.publish("c", message)
        return heard

    assert asyncio.run(run()) == list(range(2000))
    assert "a handler of channel 'c' raised" in caplog.text


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.counter.incrby("k", 2**63),
        lambda store: store.kv.set("k", "v", float("nan")),
        lambda store: store.kv.get("\ud800"),
        lambda store: store.topic("t").append("one entry"),
        lambda store: store.latest.put("k", float("inf")),
        lambda _: Store("mysql://127.0.0.1").kv.get("k"),
    ],
)
def test_bad_arguments_are_invalid(call):
    with pytest.raises(StoreError) as raised:
        asyncio.run(call(Store("memory:")))
    assert raised.value.code == "invalid"


def test_queue_items_of_format_1_and_of_other_languages_open(tmp_path):
    (copy := tmp_path / "queue.db").write_bytes((Path(__file__).parent / "golden/queue-v1.db").read_bytes())
    items = asyncio.run(Store(copy).queue.drain("q", 5))
    assert items == [
        ours.QueueItem("a", "é", 2, 1.5),
        ours.QueueItem("b", "", 1, 1000),
        ours.QueueItem("", "plain", 0, 7),
    ]


def test_closing_ends_a_follower():
    async def main():
        store = Store("memory:")
        waiting = asyncio.ensure_future(anext(store.topic("t").follow()))
        await asyncio.sleep(0)
        await store.close()
        await waiting

    with pytest.raises(StoreError) as raised:
        asyncio.run(main())
    assert raised.value.code == "closed"


def test_a_coroutine_handler_gets_messages_in_turn(caplog):
    async def main():
        store, heard = Store("memory:"), asyncio.Queue()

        async def handle(message):
            await asyncio.sleep(float(message))
            heard.put_nowait(message)

        await store.pubsub.subscribe("c", handle)
        for message in ["0.05", "never", "0"]:
            await store.pubsub.publish("c", message)
        await store.close()
        return [heard.get_nowait(), heard.get_nowait()]

    assert asyncio.run(main()) == ["0.05", "0"]
    assert "a handler of channel 'c' raised" in caplog.text


def test_a_loop_of_calls_in_memory_lets_other_tasks_run():
    async def main():
        store = Store("memory:")
        setting = asyncio.ensure_future(store.kv.set("done", "yes"))
        answers = [await store.kv.get("done") for _ in range(1000)]
        await setting
        return answers[-1]

    assert asyncio.run(main()) == "yes"

"""The steps of stores.rs on demystify-platform-state: stores_peer.py URL CALLERS."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable

from demystify_platform_state import QueueItemInput, create_memory_state, create_redis_state

KEYS = [f"device-{key}" for key in range(10_000)]
TTL_MS = 300_000


async def rate(callers: int, step: Callable[[int, str], Awaitable[None]]) -> float:
    began = time.perf_counter()

    async def caller(first: int) -> int:
        done = 0
        while done % 64 or time.perf_counter() - began < 1:
            nth = first + done * callers
            await step(nth, KEYS[nth % len(KEYS)])
            done += 1
        return done

    return sum(await asyncio.gather(*map(caller, range(callers)))) / (time.perf_counter() - began)


async def main(url: str, callers: int) -> None:
    state = create_memory_state() if url == "memory:" else await create_redis_state(url)

    async def set_get(_: int, key: str) -> None:
        await state.kv.set(key, "some value", TTL_MS)
        await state.kv.get(key)

    async def reserve(_: int, key: str) -> None:
        reservation = await state.counter.reserve(key, 10, 1 << 45)
        assert reservation
        await state.counter.reconcile(reservation, 7)

    async def queued(nth: int, key: str) -> None:
        await state.queue.enqueue("jobs", QueueItemInput(id=key, payload=""), nth % 5)
        await state.queue.drain("jobs", 1)

    async def leased(_: int, key: str) -> None:
        await state.registry.register(key, "host", TTL_MS)
        await state.registry.renew(key, TTL_MS)

    for name, step in [
        ("kv: set, get", set_get),
        ("counter: reserve, reconcile", reserve),
        ("queue: enqueue, drain", queued),
        ("leases: register, renew", leased),
    ]:
        print(name, await rate(callers, step), sep="\t")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))

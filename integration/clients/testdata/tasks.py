"""The puppet of Python's client for asyncio. See doc.go."""

import asyncio
import sys
from datetime import datetime, timezone

import anylock.aio
from threads import kind_of, say, start

leases, orders, tasks = {}, {}, {}


async def work(call, lease):
    async def tell():
        await lease.lost.wait()
        say(call, "lost")

    leases[call] = lease
    say(call, "granted", lease.token)
    tasks[call, lease] = asyncio.create_task(tell())
    order = await orders[call].get()
    if order == "detach":
        say(call, "handle", await lease.detach())
    if order == "fail":
        raise ZeroDivisionError


async def run(locks, call, verb, name, *numbers):
    a, b, permits = [*map(int, numbers), 0, 0, 0][:3]

    def under(lease):
        return work(call, lease)

    try:
        ran = True
        if verb == "lock":
            mode = {"permits": permits} if permits else {"shared": True}
            async with locks.lock(name, ttl=a / 1000, wait=None if b < 0 else b / 1000, **mode) as lease:
                await under(lease)
        elif verb == "resume":
            async with locks.resume(name) as lease:
                await under(lease)
        elif verb == "do":
            await locks.do(name, under, ttl=a / 1000, min_hold=b / 1000, free_on_error=True)
        elif verb == "lead":
            await locks.lead(name, under, ttl=a / 1000)
        else:
            ran = await locks.once(name, datetime.fromtimestamp(a / 1000, timezone.utc), under, at_least_once=bool(b))
        say(call, "done" if ran else "skipped")
    except asyncio.CancelledError:
        say(call, "error cancelled")
    except Exception as error:
        say(call, "error", kind_of(error))


async def main():
    locks = start(anylock.aio)
    say("ready")
    while line := await asyncio.to_thread(sys.stdin.readline):
        call, verb, *arguments = line.split()
        if verb == "valid":
            say(call, "valid", str(leases[call].valid_for > 0).lower())
        elif verb == "cancel":
            tasks[call].cancel()
        elif call in orders:
            orders[call].put_nowait(verb)
        else:
            orders[call] = asyncio.Queue()
            tasks[call] = asyncio.create_task(run(locks, call, verb, *arguments))


asyncio.run(main())

"""anylock for asyncio.

    async with anylock.aio.open("redis://cache") as locks:
        async with locks.lock("orders:42") as lease:
            await charge(order, lease.token)

Requests and renewals run on threads of their own, so a busy event loop costs no lease.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import ssl
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from datetime import datetime
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from . import _client, _lease
from ._client import LockOptions, Seconds
from ._errors import Error, Lost, Unavailable
from ._transport import Cancellation, Json

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Client", "Lease", "connect", "open"]

P = ParamSpec("P")
T = TypeVar("T")


def open(url: str) -> "Client":
    """Is anylock.open."""
    return Client(_client.open(url))


def connect(
    address: str | os.PathLike[str], *, token: str | None = None, tls: ssl.SSLContext | None = None
) -> "Client":
    """Is anylock.connect."""
    return Client(_client.connect(address, token=token, tls=tls))


def _start(call: Callable[[], T]) -> "concurrent.futures.Future[T]":
    """Runs call on a new thread. In the loop's own pool, a few long waits would hold up every other request."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="anylock request", daemon=True).start()
    return outcome


class Lease:
    """Is anylock.Lease, whose lost is an asyncio.Event."""

    def __init__(self, held: _lease.Lease) -> None:
        self._held = held
        self.name = held.name
        self.token = held.token
        self.lost = asyncio.Event()
        loop = asyncio.get_running_loop()

        def tell() -> None:
            if held.lost.is_set():
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(self.lost.set)

        held._when_ended(tell)

    @property
    def valid_for(self) -> float:
        return self._held.valid_for

    def check(self) -> None:
        self._held.check()

    async def detach(self) -> str:
        return await asyncio.wrap_future(_start(self._held.detach))


def _free(abandoned: "concurrent.futures.Future[_lease.Lease | None]") -> None:
    """Unlocks a lease that came as its wait was cancelled."""
    with contextlib.suppress(Error):
        if lease := abandoned.result():
            lease._free_on_error = True
            _start(lambda: lease._unlock(failed=True))


def _leave(abandoned: "concurrent.futures.Future[_lease.Lease | None]") -> None:
    """Lets a claim that was resumed for nothing run out. The work that it guards may be half done."""
    with contextlib.suppress(Error):
        if lease := abandoned.result():
            lease._end(None)


async def _until_lost(work: Callable[[Lease], Awaitable[T]], lease: Lease) -> T:
    """Runs work, and cancels it if the lease is lost."""
    working = asyncio.ensure_future(work(lease))
    watching = asyncio.ensure_future(lease.lost.wait())
    watching.add_done_callback(lambda _: working.cancel())
    try:
        return await working
    except asyncio.CancelledError:
        if watching.done():
            lease.check()
        raise
    finally:
        watching.cancel()


class Client:
    """Is anylock.Client. Cancelling a task ends its wait, and do, lead and once cancel their work at a loss."""

    def __init__(self, client: _client.Client) -> None:
        self._client = client

    @contextlib.asynccontextmanager
    async def _hold(self, path: str, fields: Json, options: LockOptions) -> AsyncIterator[Lease | None]:
        cancellation = Cancellation()
        acquiring = _start(lambda: self._client._acquire(path, fields, options, cancellation))
        try:
            held = await asyncio.wrap_future(acquiring)
        except asyncio.CancelledError:
            cancellation.cancel()
            acquiring.add_done_callback(_leave if path == "/v1/resume" else _free)
            raise
        if held is None:
            yield None
            return
        held._entered = True
        failure: BaseException | None = None
        try:
            held.check()  # the loop may have been blocked, or the client closed
            yield Lease(held)
        except BaseException as error:
            failure = error
            raise
        finally:
            await asyncio.wrap_future(_start(lambda: held.__exit__(None, failure, None)))

    @contextlib.asynccontextmanager
    async def lock(self, name: str, **options: "Unpack[LockOptions]") -> AsyncIterator[Lease]:
        async with self._hold("/v1/lock", {"name": name}, options) as lease:
            assert lease is not None
            yield lease

    def try_lock(self, name: str, **options: "Unpack[LockOptions]") -> contextlib.AbstractAsyncContextManager[Lease]:
        options["wait"] = 0
        return self.lock(name, **options)

    @contextlib.asynccontextmanager
    async def resume(self, handle: str, *, ttl: Seconds | None = None) -> AsyncIterator[Lease]:
        async with self._hold("/v1/resume", {"handle": handle}, {} if ttl is None else {"ttl": ttl}) as lease:
            assert lease is not None
            yield lease

    async def do(self, name: str, work: Callable[[Lease], Awaitable[T]], **options: "Unpack[LockOptions]") -> T:
        async with self.lock(name, **options) as lease:
            return await _until_lost(work, lease)

    def locked(
        self, name: str, **options: "Unpack[LockOptions]"
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]:
        def decorate(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
            @functools.wraps(function)
            async def under_lock(*args: P.args, **kwargs: P.kwargs) -> T:
                return await self.do(name, lambda _: function(*args, **kwargs), **options)

            return under_lock

        return decorate

    async def lead(self, name: str, work: Callable[[Lease], Awaitable[T]], **options: "Unpack[LockOptions]") -> T:
        while True:
            term: Lease | None = None
            try:
                async with self.lock(name, **options) as term:
                    return await _until_lost(work, term)
            except Unavailable:
                if term is not None:
                    raise  # it is the work's
                await asyncio.sleep(0.25)
            except Lost:
                if term is not None and not term._held.lost.is_set():
                    raise  # it is another lease's

    async def once(
        self,
        name: str,
        tick: datetime,
        work: Callable[[Lease], Awaitable[object]],
        *,
        at_least_once: bool = False,
        **options: "Unpack[LockOptions]",
    ) -> bool:
        fields = _client.tick_fields(name, tick, at_least_once)
        async with self._hold("/v1/once", fields, options) as lease:
            if lease is not None:
                await _until_lost(work, lease)
                lease._held._done_tick_ms = fields["tick_ms"] if at_least_once else None
            return lease is not None

    async def close(self) -> None:
        await asyncio.wrap_future(_start(self._client.close))

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

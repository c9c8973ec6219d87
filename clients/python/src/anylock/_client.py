"""Taking locks."""

import contextlib
import functools
import inspect
import math
import os
import re
import socket
import ssl
import time
import weakref
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, ParamSpec, TypedDict, TypeVar
from urllib.parse import urlsplit

from ._errors import Closed, Error, Invalid, Lost, ServerAway, Unavailable
from ._lease import Lease, now
from ._private import PrivateServer
from ._scheduler import Scheduler
from ._transport import CALL_TIME, PATIENCE, Cancellation, Json, Transport

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")

Seconds = float | timedelta

HOST = socket.gethostname()[:200]


class LockOptions(TypedDict, total=False):
    """The keyword arguments of every call that locks."""

    ttl: Seconds
    """How long the lock outlives a holder that has died or been cut off. The default is the URL's, or 15 s."""
    wait: Seconds | None
    """How long to wait for others before raising Busy. The default is for ever."""
    shared: bool
    permits: int
    owner: str
    """What a listing shows. The default is host:pid."""
    min_hold: Seconds
    max_hold: Seconds
    free_on_error: bool
    """Lifts the minimum hold if the work raises."""


def open(url: str) -> "Client":
    """Returns a client of the store at url, through a server of its own that ends with this process."""
    return Client(Transport(PrivateServer(url), None, None))


def connect(
    address: str | os.PathLike[str], *, token: str | None = None, tls: ssl.SSLContext | None = None
) -> "Client":
    """Returns a client of the anylock serve at a socket's path, or at http(s)://HOST:PORT."""
    address = os.fspath(address).strip().removeprefix("unix://")
    url = urlsplit(address)
    web = url.scheme in ("http", "https") and not url.path.strip("/") and "@" not in url.netloc
    if not web and re.search(r"://|:\d+$", address):
        raise Invalid("connect takes a socket's path or http(s)://HOST:PORT; for a store's URL, call open")
    return Client(Transport(address, token, tls))


def milliseconds(option: str, value: object) -> int:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise Invalid(f"{option} must be a number of seconds or a timedelta, and is {value!r}")
    return math.ceil(value * 1000)


def request_for(fields: Json, options: LockOptions) -> Json:
    request = dict(fields)
    for option, value in options.items():
        if option not in LockOptions.__annotations__:
            raise TypeError(f"{option!r} is none of the options {', '.join(LockOptions.__annotations__)}")
        if option in ("ttl", "wait", "min_hold", "max_hold") and value is not None:
            request[option + "_ms"] = milliseconds(option, value)
        elif option != "free_on_error" and value is not None:
            request[option] = value
    return request


def tick_fields(name: str, tick: datetime, at_least_once: bool) -> Json:
    if tick.utcoffset() is None:
        raise Invalid("the tick needs a time zone, so that it is the same on every host")
    return {"name": name, "tick_ms": math.floor(round(tick.timestamp() * 1000, 3)), "at_least_once": at_least_once}


def spends_tick(request: Json) -> bool:
    """Says whether a grant marks its tick as done, so that asking again would skip it."""
    return "tick_ms" in request and not request["at_least_once"]


def refuse_lazy(function: Callable[..., object]) -> None:
    if inspect.iscoroutinefunction(function):
        raise TypeError("a coroutine would run after the unlock; use anylock.aio")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator would run after the unlock; take the lock inside it")


def finished(result: T) -> T:
    """Refuses the result of work that has yet to run."""
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"the work has returned a {type(result).__name__}, which would run after the unlock")
    return result


class Client:
    """Takes locks. It is safe across threads and fork: a child can lock, and leaves its parent's leases alone."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._scheduler = Scheduler()
        self._leases: set[Lease] = set()
        self._closed = False
        _clients.add(self)

    def lock(self, name: str, **options: "Unpack[LockOptions]") -> Lease:
        """Waits for name, in order of arrival."""
        lease = self._acquire("/v1/lock", {"name": name}, options, Cancellation())
        assert lease is not None
        return lease

    def try_lock(self, name: str, **options: "Unpack[LockOptions]") -> Lease:
        """Is lock that raises Busy in place of waiting."""
        options["wait"] = 0
        return self.lock(name, **options)

    def resume(self, handle: str, *, ttl: Seconds | None = None) -> Lease:
        """Takes up a claim that Lease.detach left, with the same token. A handle works once."""
        lease = self._acquire("/v1/resume", {"handle": handle}, {} if ttl is None else {"ttl": ttl}, Cancellation())
        assert lease is not None
        return lease

    def do(self, name: str, work: Callable[[Lease], T], **options: "Unpack[LockOptions]") -> T:
        """Calls work under the lock. It raises Lost if the lease did not last."""
        refuse_lazy(work)
        with self.lock(name, **options) as lease:
            return finished(work(lease))

    def locked(self, name: str, **options: "Unpack[LockOptions]") -> Callable[[Callable[P, T]], Callable[P, T]]:
        """Decorates a function, so that each call runs under the lock."""
        if not isinstance(name, str):
            raise TypeError('give the name of the lock, as in @locks.locked("report")')

        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            refuse_lazy(function)

            @functools.wraps(function)
            def under_lock(*args: P.args, **kwargs: P.kwargs) -> T:
                with self.lock(name, **options):
                    return finished(function(*args, **kwargs))

            return under_lock

        return decorate

    def lead(self, name: str, work: Callable[[Lease], T], **options: "Unpack[LockOptions]") -> T:
        """Is do that stands again after a loss or an outage. work must return once lease.lost is set."""
        refuse_lazy(work)
        while True:
            try:
                lease = self.lock(name, **options)
            except (Unavailable, Lost):
                time.sleep(0.25)
                continue
            try:
                with lease:
                    return finished(work(lease))
            except Lost:
                if not lease.lost.is_set():
                    raise  # it is another lease's

    def once(
        self,
        name: str,
        tick: datetime,
        work: Callable[[Lease], object],
        *,
        at_least_once: bool = False,
        **options: "Unpack[LockOptions]",
    ) -> bool:
        """Calls work for a tick on one of the hosts that ask, and says whether that was this one.

        With at_least_once, the tick is done only when work has returned, so another host takes over from a failure.
        """
        refuse_lazy(work)
        fields = tick_fields(name, tick, at_least_once)
        lease = self._acquire("/v1/once", fields, options, Cancellation())
        if lease is None:
            return False
        with lease:
            finished(work(lease))
            lease._done_tick_ms = fields["tick_ms"] if at_least_once else None
        return True

    def _acquire(self, path: str, fields: Json, options: LockOptions, cancellation: Cancellation) -> Lease | None:
        request = request_for(fields, options)
        if "name" in request:
            request.setdefault("owner", f"{HOST}:{os.getpid()}")
        while True:
            sent = now()
            grant = self._ask(path, request, cancellation)
            if not grant:
                return None
            if sent.elapsed() < grant["valid_for_ms"] / 3000:
                break
            # The time counts from the request, so after a long wait little may be left.
            try:
                sent = now()
                grant |= self._transport.insist("/v1/renew", {"handle": grant["handle"]}, cancellation)
                break
            except Lost:
                if path == "/v1/resume" or spends_tick(request):
                    raise

        lease = Lease(self._transport, self._scheduler, grant, sent, request.get("owner", ""))
        lease._free_on_error = options.get("free_on_error", False)
        self._leases.add(lease)
        lease._when_ended(lambda: self._leases.discard(lease))
        if self._closed:
            lease._end(Closed("the client is closed"))
        lease.check()
        return lease

    def _ask(self, path: str, request: Json, cancellation: Cancellation) -> Json:
        """Asks again while the server is away: for one TTL, or for the rest of a shorter wait."""
        start, wait, away_since = time.monotonic(), request.get("wait_ms"), math.inf
        in_doubt = False
        if spends_tick(request):
            self._transport.drop_idle()  # one that has gone stale would leave a doubt
        while True:
            asked = time.monotonic()
            if wait is not None and wait > 0:
                request = {**request, "wait_ms": max(wait - round((asked - start) * 1000), 0)}
            timeout = None if wait is None else min(max(request["wait_ms"], 0) / 1000, 1e6) + CALL_TIME
            try:
                grant = self._transport.post(path, request, timeout, cancellation)
                if in_doubt and not grant:
                    raise Unavailable("the tick is marked as done, perhaps by a request of ours whose answer was lost")
                return grant
            except ServerAway as away:
                in_doubt = in_doubt or away.may_have_arrived and spends_tick(request)
                failed = time.monotonic()
                away_since = failed if failed - asked > CALL_TIME else min(away_since, failed)
                away_for_a_ttl = failed - away_since > request.get("ttl_ms", 15_000) / 1000
                if away_for_a_ttl or wait is not None and failed - start > max(wait / 1000, PATIENCE):
                    raise Unavailable(*away.args) from None
                time.sleep(0.05)

    def close(self) -> None:
        """Ends the waits and the leases. A lease whose with block is still running keeps its name until it runs out."""
        self._closed = True
        for lease in list(self._leases):
            lease._end(Closed("the client is closed"))
            if not lease._entered:
                with contextlib.suppress(Error):
                    lease.unlock()
        self._transport.close()
        self._scheduler.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _after_fork(self) -> None:
        self._transport.after_fork()
        self._scheduler = Scheduler()
        for lease in self._leases:
            lease._after_fork()
        self._leases = set()


_clients: weakref.WeakSet[Client] = weakref.WeakSet()


def _after_fork() -> None:
    for client in _clients:
        client._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

"""A held lock, which ends by this process's clock unless it is renewed."""

import logging
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import NamedTuple

from ._errors import Error, Lost, ServerAway, Unavailable
from ._scheduler import Scheduler, Timer
from ._transport import CALL_TIME, Json, Transport

log = logging.getLogger("anylock")


class Moment(NamedTuple):
    """Has both clocks, since the monotonic one stops while a machine sleeps."""

    monotonic: float
    wall: float

    def elapsed(self) -> float:
        return max(time.monotonic() - self.monotonic, time.time() - self.wall)


def now() -> Moment:
    return Moment(time.monotonic(), time.time())


class Lease:
    """A held lock. Leaving its with block unlocks it, and raises Lost if it did not last."""

    name: str
    token: int
    """Of two leases on a name, at least one of them exclusive, the later has the greater token."""
    lost: threading.Event
    """Is set if the lease ends before it is unlocked. Stop work then."""

    def __init__(self, transport: Transport, scheduler: Scheduler, grant: Json, sent: Moment, owner: str) -> None:
        self.name = grant["name"]
        self.token = int(grant["token"])
        self.lost = threading.Event()
        self._transport = transport
        self._scheduler = scheduler
        self._handle: str = grant["handle"]
        self._owner = owner
        self._free_on_error = False
        self._done_tick_ms: int | None = None  # the one that the unlock marks as done
        self._entered = False

        self._mutex = threading.Lock()
        self._sent = sent  # of the last request that was granted
        self._valid_for: float = grant["valid_for_ms"] / 1000
        self._failure: Error | None = None  # of the last renewal
        self._loss: Error | None = None
        self._ended = False
        self._unlocked = False
        self._on_end: list[Callable[[], object]] = []
        self._expiry: Timer | None = None
        with self._mutex:  # the timer may come before it is assigned
            self._renewal = scheduler.at(sent.monotonic + self._valid_for / 3, self._renewal_is_due)

    @property
    def valid_for(self) -> float:
        """The seconds until the lease is lost, unless it is renewed. It reads the clock, so it is 0 after a pause."""
        with self._mutex:
            left = 0.0 if self._ended else self._valid_for - self._sent.elapsed()
        if left <= 0 and not self._ended:
            why = f": {self._failure}" if self._failure else ""
            self._end(Lost(f"the lease on {self.name!r} could not be renewed in time{why}"))
        return max(left, 0.0)

    def check(self) -> None:
        """Raises unless the lease is held."""
        if not self.valid_for:
            raise self._loss or Lost(f"the lease on {self.name!r} has been given up")

    def unlock(self) -> None:
        """Frees the name. It raises Lost if the lease had been lost, and may be called twice."""
        self._unlock(failed=False)

    def detach(self) -> str:
        """Ends the lease here, and returns a handle for Client.resume. The claim lasts one TTL."""
        self.check()
        self._transport.insist("/v1/detach", {"handle": self._handle})
        self.check()
        self._unlocked = True
        self._end(None)
        return self._handle

    def __enter__(self) -> "Lease":
        self._entered = True  # from here on, closing the client does not free the name
        if not self.valid_for:
            self._unlock(failed=True)
            self.check()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self._unlock(failed=error is not None)
        except Unavailable as failure:
            log.warning("%s; the lock on %r will run out", failure, self.name)  # the work is done
        except Error:
            if error is None or isinstance(error, Exception):
                raise

    def _unlock(self, failed: bool) -> None:
        held = self.valid_for > 0
        self._end(None)
        with self._mutex:
            first, self._unlocked = not self._unlocked, True
        request: Json = {"handle": self._handle, "lift_min_hold": failed and self._free_on_error}
        if self._done_tick_ms is not None and held:
            request["done_tick_ms"] = self._done_tick_ms
        try:
            if first and held:
                self._release(request)
            elif first:
                self._transport.post("/v1/unlock", request, 0.25)  # the answer is known, and the server likely away
        except Lost as loss:
            self._loss = self._loss or loss
            self.lost.set()
        except Error:
            if self._loss is None:
                raise
        if self._loss is not None:
            raise self._loss

    def _release(self, request: Json) -> None:
        try:
            self._transport.post("/v1/unlock", request, CALL_TIME)
        except ServerAway:
            try:
                self._transport.insist("/v1/unlock", request)
            except Lost:
                return  # the first try may have freed it

    def _end(self, loss: Error | None) -> None:
        with self._mutex:
            if self._ended:
                return
            self._ended, self._loss = True, loss
        if loss is not None:
            self.lost.set()
        self._cancel_timers()
        for hook in self._on_end:
            hook()

    def _when_ended(self, hook: Callable[[], object]) -> None:
        with self._mutex:
            if not self._ended:
                self._on_end.append(hook)
                return
        hook()

    def _cancel_timers(self) -> None:
        self._renewal.cancel()
        if self._expiry is not None:
            self._expiry.cancel()

    def _renewal_is_due(self) -> None:
        self._watch_expiry()
        self._scheduler.in_background(self._renew)

    def _watch_expiry(self) -> None:
        if self._expiry is not None:
            self._expiry.cancel()
        if left := self.valid_for:  # which ends it, if its time is up
            self._expiry = self._scheduler.at(time.monotonic() + left, self._watch_expiry)

    def _renew(self) -> None:
        if not (left := self.valid_for):
            return
        sent = now()
        request = {"handle": self._handle, "reclaim": True, "owner": self._owner}
        try:
            # If it hangs, there is time for another.
            answer = self._transport.post("/v1/renew", request, min(max(left / 2, 0.25), CALL_TIME))
        except Lost as loss:
            self._end(loss)
            return
        except Error as failure:
            self._failure = failure
            retry = time.monotonic() + min(self._valid_for / 30, 0.25)
            self._renewal = self._scheduler.at(retry, lambda: self._scheduler.in_background(self._renew))
            return
        valid_for = answer["valid_for_ms"] / 1000
        if self.valid_for:  # a loss is final
            with self._mutex:
                self._sent, self._valid_for, self._failure = sent, valid_for, None
            self._renewal = self._scheduler.at(sent.monotonic + max(valid_for / 3, 0.01), self._renewal_is_due)

    def _after_fork(self) -> None:
        self._mutex, self.lost = threading.Lock(), threading.Event()
        self._unlocked, self._on_end = True, []
        self._end(Lost(f"the lease on {self.name!r} belongs to the process that forked this one"))

"""The threads behind a client's leases."""

import heapq
import itertools
import queue
import threading
import time
from collections.abc import Callable

MAX_WORKERS = 16

Task = Callable[[], object]


class Timer:
    def __init__(self, task: Task) -> None:
        self.task: Task | None = task

    def cancel(self) -> None:
        self.task = None


class Scheduler:
    """Has one thread for timers, which never blocks, and some for requests. None keeps the program alive."""

    def __init__(self) -> None:
        self._timers: list[tuple[float, int, Timer]] = []
        self._prune_at = 0  # the number of timers at which those that are cancelled are dropped
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._started = False
        self._closed = False
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._idle_workers = threading.Semaphore(0)
        self._workers = 0

    def at(self, due: float, task: Task) -> Timer:
        """Calls task, which must not block, when time.monotonic() has reached due."""
        timer = Timer(task)
        with self._changed:
            if len(self._timers) >= self._prune_at:
                self._timers = sorted(entry for entry in self._timers if entry[2].task)
                self._prune_at = 2 * len(self._timers) + 1000
            heapq.heappush(self._timers, (due, next(self._order), timer))
            if not self._started:
                self._started = True
                threading.Thread(target=self._run_timers, name="anylock timers", daemon=True).start()
            elif self._timers[0][0] == due:
                self._changed.notify()
        return timer

    def in_background(self, task: Task) -> None:
        """Is called only by a timer."""
        self._tasks.put(task)
        if not self._idle_workers.acquire(blocking=False) and self._workers < MAX_WORKERS:
            self._workers += 1
            threading.Thread(target=self._work, name="anylock renewals", daemon=True).start()

    def _run_timers(self) -> None:
        while task := self._next_timer():
            task()
        for _ in range(self._workers):
            self._tasks.put(None)

    def _next_timer(self) -> Task | None:
        with self._changed:
            while not self._closed:
                left = self._timers[0][0] - time.monotonic() if self._timers else None
                if left is None or left > 0:
                    self._changed.wait(left)
                elif task := heapq.heappop(self._timers)[2].task:
                    return task
            return None

    def _work(self) -> None:
        while task := self._tasks.get():
            task()
            self._idle_workers.release()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

"""Sets lock and unlock through anylock's Python client beside redis-py's own lock. Its argument is a Redis URL."""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import anylock
import redis

ROUNDS = 7


def microseconds(lock: Callable[[], AbstractContextManager[object]]) -> float:
    start, pairs = time.perf_counter(), 0
    while time.perf_counter() - start < 1:
        with lock():
            pairs += 1
    return (time.perf_counter() - start) / pairs * 1e6


with anylock.open(sys.argv[1]) as locks:
    peer = redis.Redis.from_url(sys.argv[1]).lock("peer", timeout=15)
    turns = [(microseconds(lambda: locks.lock("ours")), microseconds(lambda: peer)) for _ in range(ROUNDS)]
ours, theirs = map(statistics.median, zip(*turns, strict=True))
print(f"anylock {ours:.0f} µs, redis-py {redis.__version__} {theirs:.0f} µs, ratio {ours / theirs:.2f}")

"""Drives redis-py's Lock from standard input. Arguments: HOST:PORT KEY."""

import sys

import redis

address, key = sys.argv[1:]
# With the default timeout the key never expires.
lock = redis.Redis.from_url(f"redis://{address}").lock(key)

print("ready", flush=True)
for request in sys.stdin:
    if request == "lock\n":
        print("ok" if lock.acquire(blocking=False) else "refused", flush=True)
    else:
        lock.release()
        print("ok", flush=True)

"""Drives kazoo's Lock from standard input. Arguments: HOST:PORT PATH."""

import sys

from kazoo.client import KazooClient

address, path = sys.argv[1:]
client = KazooClient(address, timeout=60)
client.start(timeout=60)
# The two settings that docs/migrating.md asks for.
client.ensure_path(path)
lock = client.Lock(path, extra_lock_patterns=["-lock-"])

print("ready", flush=True)
for request in sys.stdin:
    done = lock.acquire() if request == "lock\n" else lock.release()
    print("ok" if done else "failed", flush=True)

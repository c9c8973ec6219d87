"""One distributed lock, on any store that the anylock command knows.

    with anylock.open("redis://cache") as locks:
        with locks.lock("orders:42") as lease:
            charge(order, lease.token)

anylock.aio has the same for asyncio.
"""

from ._client import Client, LockOptions, connect, open
from ._errors import Busy, Closed, Denied, Error, Invalid, Lost, Unavailable
from ._lease import Lease

__all__ = [
    "Busy",
    "Client",
    "Closed",
    "Denied",
    "Error",
    "Invalid",
    "Lease",
    "LockOptions",
    "Lost",
    "Unavailable",
    "connect",
    "open",
]

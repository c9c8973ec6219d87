"""Arguments: the server's socket, and the shop's URL."""

import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import anylock

socket, shop = sys.argv[1:]
http = build_opener(ProxyHandler({}))

with anylock.connect(socket) as locks:
    while True:
        try:
            with locks.lock("stock", ttl=2) as lease:
                left = int(http.open(f"{shop}?token={lease.token}").read())
                if left > 0:
                    http.open(f"{shop}?token={lease.token}&left={left - 1}&seller=Python", b"").close()
        except (anylock.Lost, anylock.Unavailable, HTTPError) as error:
            print("Python:", error, file=sys.stderr)

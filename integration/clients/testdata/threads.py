"""The puppet of Python's client for threads. See doc.go."""

import os
import queue
import ssl
import sys
import threading
from datetime import datetime, timezone

import anylock

leases, orders = {}, {}


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def work(call, lease, ends_at_loss):
    leases[call] = lease
    say(call, "granted", lease.token)
    threading.Thread(target=lambda: lease.lost.wait() and orders[call].put("lost"), daemon=True).start()
    while (order := orders[call].get()) == "lost":
        say(call, "lost")
        if ends_at_loss:
            return
    if order == "detach":
        say(call, "handle", lease.detach())
    if order == "fail":
        raise ZeroDivisionError


def run(call, verb, name, *numbers):
    a, b, permits = [*map(int, numbers), 0, 0, 0][:3]

    def under(lease):
        work(call, lease, True)

    try:
        ran = True
        if verb == "lock":
            mode = {"permits": permits} if permits else {"shared": True}
            with locks.lock(name, ttl=a / 1000, wait=None if b < 0 else b / 1000, **mode) as lease:
                work(call, lease, False)
        elif verb == "resume":
            with locks.resume(name) as lease:
                work(call, lease, False)
        elif verb == "do":
            locks.do(name, under, ttl=a / 1000, min_hold=b / 1000, free_on_error=True)
        elif verb == "lead":
            locks.lead(name, under, ttl=a / 1000)
        else:
            ran = locks.once(name, datetime.fromtimestamp(a / 1000, timezone.utc), under, at_least_once=bool(b))
        say(call, "done" if ran else "skipped")
    except Exception as error:
        say(call, "error", kind_of(error))


def kind_of(error):
    for kind, name in {
        anylock.Unavailable: "unavailable",
        anylock.Closed: "cancelled",
        ZeroDivisionError: "work",
    }.items():
        if isinstance(error, kind):
            return name
    return type(error).__name__.lower()


def start(library):
    _, how, address, *login = sys.argv
    try:
        if how == "open":
            return library.open(address)
        token, ca = login
        return library.connect(address, token=token or None, tls=ssl.create_default_context(cafile=ca) if ca else None)
    except anylock.Error as error:
        say("error", kind_of(error), error)
        sys.exit(1)


if __name__ == "__main__":
    locks = start(anylock)
    say("ready")
    for line in sys.stdin:
        call, verb, *arguments = line.split()
        if verb == "valid":
            say(call, "valid", str(leases[call].valid_for > 0).lower())
        elif verb == "cancel":
            locks.close()  # nothing else can end another thread's wait
        elif call in orders:
            orders[call].put(verb)
        else:
            orders[call] = queue.SimpleQueue()
            threading.Thread(target=run, args=(call, verb, *arguments), daemon=True).start()

"""The kinds of error, which are those of the Go library."""

from collections.abc import Mapping


class Error(Exception):
    """Any failure of anylock's."""


class Busy(Error):
    """Others hold the name or wait for it."""


class Lost(Error):
    """A lease ended before it was unlocked, so another may hold the name."""


class Unavailable(Error):
    """The server or the store did not answer, or failed."""


class Denied(Error):
    """The server or the store refused the credentials or a privilege."""


class Invalid(Error):
    """A name, option or URL is wrong, or past a stated limit."""


class Closed(Error):
    """The client has been closed."""


class ServerAway(Unavailable):
    """The server did not answer, or is stopping. The request is worth repeating."""

    may_have_arrived = True


# To a client, a server that is closed is only away.
KINDS = {"busy": Busy, "lost": Lost, "denied": Denied, "invalid": Invalid, "closed": ServerAway}


def from_answer(answer: Mapping[str, object]) -> Error:
    return KINDS.get(str(answer.get("error")), Unavailable)(answer.get("message"))

"""A server that lasts as long as this process, and those that it forks."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

from ._errors import Closed, Invalid, Unavailable, from_answer


def find_command() -> str:
    packed = Path(__file__).parent / "bin" / "anylock"
    command = str(packed) if packed.exists() else shutil.which("anylock")
    if command is None:
        raise Invalid(
            "the anylock command is not on PATH, and this package was built without it; "
            "install it with: go install github.com/anylock/anylock/cmd/anylock@latest"
        )
    return command


class PrivateServer:
    def __init__(self, url: str) -> None:
        self._url = url
        self._starting = threading.Lock()
        self._closed = False
        self._start()

    def _start(self) -> None:
        # The server stops when the last copy of this pipe is closed. The URL stays out of ps.
        reader, writer = os.pipe()
        self._lifeline = os.fdopen(writer, "wb")
        try:
            with os.fdopen(reader, "rb") as stdin:
                process = subprocess.Popen(
                    [find_command(), "serve", "--private"],
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    env={**os.environ, "ANYLOCK_URL": self._url},
                    start_new_session=True,
                )
            threading.Thread(target=process.wait, name="anylock server", daemon=True).start()
            assert process.stdout is not None
            with process.stdout as stdout:
                line = stdout.readline()
            if not line:
                raise Unavailable("anylock serve has ended before it listened; see its stderr")
            answer = json.loads(line)
            if "error" in answer:
                raise from_answer(answer)
            self.socket: str = answer["socket"]
        except BaseException:
            self._lifeline.close()
            raise

    def replace(self, dead: str) -> None:
        """Starts another server in place of the one at dead, unless that has been done."""
        with self._starting:
            if self._closed:
                raise Closed("the client is closed")
            if self._url.strip().lower().startswith("memory:"):
                raise Unavailable("anylock serve has ended, and with it the store")
            if self.socket == dead:
                self._lifeline.close()
                shutil.rmtree(os.path.dirname(dead), ignore_errors=True)
                self._start()

    def after_fork(self) -> None:
        self._starting = threading.Lock()

    def close(self) -> None:
        with self._starting:
            self._closed = True
            self._lifeline.close()

"""Runs a command on a real pseudo-terminal."""

from __future__ import annotations

import os
import select
import subprocess
import tty

from support.child import PATIENCE_S


class OnTerminal:
    """Context manager. stdout and stderr are the terminal, which passes bytes unchanged."""

    def __init__(self, box, *command, env: dict | None = None):
        # No desktop and no ssh, unless the test says so: nothing may start a browser.
        unset = ("DISPLAY", "WAYLAND_DISPLAY", "SSH_CONNECTION", "NO_COLOR")
        environment = {k: v for k, v in box.environment.items() if k not in unset}
        self._master, slave = os.openpty()
        tty.setraw(slave)
        self.popen = subprocess.Popen(
            command,
            cwd=box.folder,
            env=environment | {"TERM": "xterm"} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
        )
        os.close(slave)
        self._shown = b""

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.popen.kill()
        self.popen.wait()
        os.close(self._master)

    def read(self, until: str | None = None) -> str:
        """All that it has shown, once that holds `until` or else once it has ended."""
        while until is None or until.encode() not in self._shown:
            assert select.select([self._master], [], [], PATIENCE_S)[0], self._shown
            try:
                self._shown += os.read(self._master, 65536)
            except OSError:  # nobody has the terminal any more
                assert until is None, self._shown
                self.popen.wait(PATIENCE_S)
                break
        return self._shown.decode(errors="replace")

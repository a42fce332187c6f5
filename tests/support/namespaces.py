"""Containers of the tests' own, made with unshare(1)."""

import functools
import os
import subprocess

import pytest

_AS_ROOT = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
_UNSHARE = ["unshare", *_AS_ROOT, "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


@functools.cache
def _works() -> bool:
    trial = [*_UNSHARE, "mount", "-t", "tmpfs", "none", "/dev/shm"]
    return subprocess.run(trial, capture_output=True, check=False).returncode == 0


def contained(*command, setup: str = "true") -> list:
    """Runs as pid 1 with mounts of its own, after the shell command `setup`."""
    if not _works():
        pytest.skip("this machine does not let tests make namespaces")
    return [*_UNSHARE, "sh", "-ec", setup + '; exec "$@"', "sh", *command]

"""Tells the recorder where the job's store is. It then speaks to that with no torch and no GIL."""

from __future__ import annotations

import os
from typing import Any

from contprof import _native
from contprof._settings import utf8


def connect(store: Any, rank: int, world_size: int) -> None:
    """Never raises."""
    if world_size < 2:
        return
    try:
        hosts, port = _address_of(store)
        # Several jobs can share one rendezvous store.
        prefix = f"/contprof/{os.environ.get('TORCHELASTIC_RUN_ID', '')}/"
        _native.connect_store(hosts, port, utf8(prefix), rank, world_size)
    except Exception as error:
        if _native.is_interruption(error):
            raise
        _native.say(utf8(f"other hosts will not hear of this rank's incidents: {error}"))


def _address_of(store: Any) -> tuple[list[bytes], int]:
    import socket

    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    if type(store).__name__ != "TCPStore":
        return [], 0
    found = socket.getaddrinfo(store.host, store.port, type=socket.SOCK_STREAM)
    return [utf8(address[4][0]) for address in found], store.port


def disconnect() -> None:
    _native.disconnect_store()

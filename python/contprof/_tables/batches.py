"""Reads what `fr-dump --columns` wrote. fr_dump/output/tables/writers.h describes it."""

from __future__ import annotations

import itertools
import json
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from contprof._native import __version__

END = b"end\n"
TEXTS = ("text", "json")
# Smaller files are read and closed, so that thousands of results hold no descriptors.
_MOST_BYTES_IN_MEMORY = 8 << 20


@dataclass(frozen=True)
class Chunk:
    """One column of one batch."""

    type: str
    rows: int
    layout: dict[str, Any]
    store: Store
    offset: int

    @property
    def is_constant(self) -> bool:
        return "all" in self.layout

    @property
    def constant(self) -> Any:
        value = self.layout["all"]
        return bool(value) if self.type == "flag" else value

    def buffer(self, name: str) -> bytes | None:
        if name not in self.layout:
            return None
        start, size = self.layout[name]
        return self.store.read(self.offset + start, size)

    def words(self) -> list[str]:
        """What the values of a text column index."""
        text, offsets = self.buffer("text") or b"", memoryview(self.buffer("offsets") or b"")
        return [text[start:end].decode() for start, end in itertools.pairwise(offsets.cast("i"))]

    def to_list(self) -> list[Any]:
        if self.is_constant:
            return [self.constant] * self.rows
        data = memoryview(self.buffer("values") or b"")
        values: list[Any]
        if self.type in TEXTS:
            words = self.words()
            values = [words[index] for index in data.cast("i")]
        elif self.type == "real":
            values = list(data.cast("d"))
        else:
            values = list(map(bool if self.type == "flag" else int, data.cast("q")))
        if valid := self.buffer("valid"):
            return [one if valid[i >> 3] >> (i & 7) & 1 else None for i, one in enumerate(values)]
        return values


@dataclass(frozen=True)
class _Batch:
    table: str
    rows: int
    columns: dict[str, dict[str, Any]]
    offset: int


class Store:
    """Owns the file, and reads only the columns that are asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        close = weakref.finalize(self, file.close)
        self._descriptor = file.fileno()
        file.seek(0)
        header = json.loads(file.readline())
        if header["version"] != __version__:
            raise OSError(
                f"contprof {__version__} found the fr-dump of {header['version']}; "
                "install contprof again with pip"
            )
        self.types: dict[str, dict[str, str]] = header["tables"]
        self._batches: dict[str, list[_Batch]] = {table: [] for table in self.types}
        while (line := file.readline()) != END:
            entry = json.loads(line)
            batch = _Batch(entry["table"], entry["rows"], entry["columns"], file.tell())
            self._batches[batch.table].append(batch)
            file.seek(entry["size"], os.SEEK_CUR)
        for table in header["of_events"]:
            self._batches["events"] += self._batches[table]
        self._content: bytes | None = None
        self._size = file.tell()
        if self._size <= _MOST_BYTES_IN_MEMORY:
            self._content = self.read(0, self._size)
            close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_content": self.read(0, self._size), "_descriptor": -1}

    def read(self, offset: int, size: int) -> bytes:
        if self._content is not None:
            return self._content[offset : offset + size]
        data = os.pread(self._descriptor, size, offset)
        return (
            data + self.read(offset + len(data), size - len(data)) if 0 < len(data) < size else data
        )

    def rows(self, table: str) -> int:
        return sum(batch.rows for batch in self._batches[table])

    def chunks(self, table: str, column: str) -> Iterator[Chunk]:
        kind = self.types[table][column]
        for batch in self._batches[table]:
            yield Chunk(kind, batch.rows, batch.columns[column], self, batch.offset)

    def batches(self, table: str) -> Iterator[tuple[Chunk, ...]]:
        return zip(*(self.chunks(table, column) for column in self.types[table]), strict=True)

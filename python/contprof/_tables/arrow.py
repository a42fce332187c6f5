"""Arrow's arrays and Parquet files, from the batches."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contprof._tables.batches import TEXTS, Chunk, Store
from contprof._tables.optional import require

# These differ little from row to row.
_RISING = ("start_ns", "end_ns", "id", "launch_ns", "op_id", "correlation")


def _pyarrow() -> Any:
    return require("pyarrow", "Arrow or Parquet")


def _type(kind: str) -> Any:
    pa = _pyarrow()
    if kind == "text":
        return pa.dictionary(pa.int32(), pa.string())
    return {"real": pa.float64(), "flag": pa.bool_(), "json": pa.string()}.get(kind, pa.int64())


def schema(store: Store, table: str) -> Any:
    return _pyarrow().schema([(name, _type(kind)) for name, kind in store.types[table].items()])


def _from_buffers(chunk: Chunk, kind: Any, size: int, *names: str | None) -> Any:
    pa = _pyarrow()
    buffers = [chunk.buffer(name) if name else None for name in names]
    return pa.Array.from_buffers(kind, size, [b if b is None else pa.py_buffer(b) for b in buffers])


def array(chunk: Chunk) -> Any:
    pa = _pyarrow()
    if chunk.is_constant and chunk.constant is None:
        return pa.nulls(chunk.rows, _type(chunk.type))
    if chunk.is_constant and chunk.type == "text":
        zeros = pa.repeat(pa.scalar(0, pa.int32()), chunk.rows)
        return pa.DictionaryArray.from_arrays(zeros, pa.array([chunk.constant], pa.string()))
    if chunk.is_constant:
        return pa.repeat(pa.scalar(chunk.constant, _type(chunk.type)), chunk.rows)
    if chunk.type not in TEXTS:
        stored = pa.float64() if chunk.type == "real" else pa.int64()
        return _from_buffers(chunk, stored, chunk.rows, "valid", "values").cast(_type(chunk.type))
    indexes = _from_buffers(chunk, pa.int32(), chunk.rows, "valid", "values")
    count = chunk.layout["offsets"][1] // 4 - 1
    words = _from_buffers(chunk, pa.string(), count, None, "offsets", "text")
    if chunk.type == "json":
        return words.take(indexes)
    return pa.DictionaryArray.from_arrays(indexes, words)


def column(store: Store, table: str, name: str) -> Any:
    arrays = [array(chunk) for chunk in store.chunks(table, name)]
    return _pyarrow().chunked_array(arrays, _type(store.types[table][name]))


def _batches(store: Store, table: str) -> Iterator[Any]:
    fields = schema(store, table)
    for chunks in store.batches(table):
        yield _pyarrow().RecordBatch.from_arrays([array(chunk) for chunk in chunks], schema=fields)


def whole(store: Store, table: str) -> Any:
    batches = _pyarrow().Table.from_batches(_batches(store, table), schema(store, table))
    return batches.unify_dictionaries()  # which grouping and joins need


def write_parquet(store: Store, table: str, path: Path, options: dict[str, Any]) -> None:
    """A batch at a time. The file appears only once it is complete."""
    parquet = require("pyarrow.parquet", "Parquet")
    fields = schema(store, table)
    rising = [name for name in fields.names if name in _RISING]
    settings: dict[str, Any] = {"compression": "zstd"}
    if "use_dictionary" not in options:
        settings["use_dictionary"] = [name for name in fields.names if name not in rising]
        settings["column_encoding"] = dict.fromkeys(rising, "DELTA_BINARY_PACKED")

    def write(to: Path) -> None:
        with (
            to.open("wb") as file,
            parquet.ParquetWriter(file, fields, **settings | options) as writer,
        ):
            for batch in _batches(store, table):
                writer.write_batch(batch)

    if path.exists() and not path.is_file():  # such as a pipe, which renaming would replace
        return write(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".contprof-{secrets.token_hex(8)}.tmp")
    try:
        write(unfinished)
        os.replace(unfinished, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            unfinished.unlink()

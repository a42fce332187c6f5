"""pandas's DataFrames, from the batches. It works without pyarrow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from contprof._tables import arrow
from contprof._tables.batches import TEXTS, Chunk, Store
from contprof._tables.optional import is_present, require


def _pandas() -> Any:
    return require("pandas", "A DataFrame")


def _numpy() -> Any:
    return require("numpy", "A DataFrame")


def _placed(chunks: list[Chunk]) -> Iterator[tuple[slice, Chunk]]:
    at = 0
    for chunk in chunks:
        yield slice(at, at + chunk.rows), chunk
        at += chunk.rows


def _missing(chunks: list[Chunk], rows: int) -> Any:
    np = _numpy()
    missing = np.zeros(rows, bool)
    for place, chunk in _placed(chunks):
        if chunk.is_constant:
            missing[place] = chunk.constant is None
        elif valid := chunk.buffer("valid"):
            bits = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")
            missing[place] = bits[: chunk.rows] == 0
    return missing


def _numbers(chunks: list[Chunk], rows: int, kind: str) -> Any:
    np = _numpy()
    stored = np.float64 if kind == "real" else np.int64
    values = np.empty(rows, bool if kind == "flag" else stored)
    for place, chunk in _placed(chunks):
        data = chunk.buffer("values")
        values[place] = np.frombuffer(data, stored) if data else chunk.constant or 0
    if kind == "optional":
        return _pandas().arrays.IntegerArray(values, _missing(chunks, rows))
    if kind == "real":
        values[_missing(chunks, rows)] = np.nan
    return values


def _words(chunk: Chunk) -> list[str]:
    if not chunk.is_constant:
        return chunk.words()
    return [] if chunk.constant is None else [chunk.constant]


def _categorical(chunks: list[Chunk], rows: int) -> Any:
    np = _numpy()
    words = [_words(chunk) for chunk in chunks]
    categories = sorted({word for some in words for word in some})
    code_of = {word: code for code, word in enumerate(categories)}
    codes = np.empty(rows, np.int32)
    for (place, chunk), some in zip(_placed(chunks), words, strict=True):
        recoded = np.array([code_of[word] for word in some] or [-1], np.int32)
        data = chunk.buffer("values")
        codes[place] = recoded[np.frombuffer(data, np.int32) if data else 0]
    codes[_missing(chunks, rows)] = -1
    return _pandas().Categorical.from_codes(codes, _pandas().Index(categories, dtype=str))


def column(store: Store, table: str, name: str) -> Any:
    pd = _pandas()
    kind, rows = store.types[table][name], store.rows(table)
    # Each event can have arguments of its own, which as categories would be Python objects.
    if kind == "json" and is_present("pyarrow"):
        return pd.arrays.ArrowStringArray(arrow.column(store, table, name))
    chunks = list(store.chunks(table, name))
    return _categorical(chunks, rows) if kind in TEXTS else _numbers(chunks, rows, kind)


def frame(store: Store, table: str, names: list[str]) -> Any:
    return _pandas().DataFrame({name: column(store, table, name) for name in names}, copy=False)

"""What contprof.load() returns."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from contprof._tables import arrow, frames
from contprof._tables.batches import Store
from contprof._tables.optional import is_present, require


class Table:
    """One table, which is read only when it is converted.

    Its length is its number of rows, and iterating gives them as named tuples. Indexing, and any
    attribute that it lacks, go to a DataFrame of it.
    """

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._name = name
        self._frame: Any = None

    @property
    def columns(self) -> list[str]:
        return list(self._store.types[self._name])

    column_names = columns

    @property
    def num_rows(self) -> int:
        return self._store.rows(self._name)

    @property
    def schema(self) -> Any:
        """A pyarrow.Schema, which does not depend on the recording."""
        return arrow.schema(self._store, self._name)

    def to_pandas(self, columns: Iterable[str] | None = None) -> Any:
        """A new DataFrame, with text as categoricals. Fewer columns take less memory."""
        names = [columns] if isinstance(columns, str) else list(columns or self.columns)
        for name in names:
            if name not in self.columns:
                raise KeyError(f"{self._name} has no {name!r}; it has {', '.join(self.columns)}")
        return frames.frame(self._store, self._name, names)

    def to_arrow(self) -> Any:
        """A pyarrow.Table, with text in dictionaries."""
        return arrow.whole(self._store, self._name)

    def to_parquet(self, path: str | os.PathLike[str], **options: Any) -> Path:
        """Writes one file, in bounded memory. Options go to pyarrow.parquet.ParquetWriter."""
        file = Path(path).expanduser()
        arrow.write_parquet(self._store, self._name, file, options)
        return file

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return self.num_rows

    def __iter__(self) -> Iterator[Any]:
        row = collections.namedtuple(self._name, self.columns)  # type: ignore[misc]
        for chunks in self._store.batches(self._name):
            yield from map(row._make, zip(*(chunk.to_list() for chunk in chunks), strict=True))

    def __contains__(self, column: object) -> bool:
        return column in self.columns

    def __getitem__(self, key: Any) -> Any:
        return self._as_frame()[key]

    def __getattr__(self, name: str) -> Any:
        # Libraries probe for attributes, and that must not load the table.
        if not name.startswith("_") and (
            name in self.columns
            or (is_present("pandas") and hasattr(require("pandas", name).DataFrame, name))
        ):
            return self[name] if name in self.columns else getattr(self._as_frame(), name)
        raise AttributeError(f"a table has no {name!r}; try .to_pandas() or .to_arrow()")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.columns]

    def __repr__(self) -> str:
        return (
            f"<contprof table {self._name}: {len(self):,} rows of {', '.join(self.columns)}\n"
            " Use .to_pandas(), .to_arrow() or .to_parquet(FILE).>"
        )

    def _as_frame(self) -> Any:
        if self._frame is None:
            self._frame = self.to_pandas()
        return self._frame


class Tables(Mapping[str, Table]):
    """The tables of some recordings, as `tables.ops` or `tables["ops"]`.

    Taken as one table, it is `events`, which has the events of all the others.
    """

    def __init__(self, store: Store) -> None:
        self._tables = {name: Table(store, name) for name in store.types}

    def to_pandas(self, table: str = "events", columns: Iterable[str] | None = None) -> Any:
        return self[table].to_pandas(columns)

    def to_arrow(self, table: str = "events") -> Any:
        return self[table].to_arrow()

    def to_parquet(self, path: str | os.PathLike[str], **options: Any) -> Path:
        """Writes TABLE.parquet for each table into a folder, or `events` to NAME.parquet."""
        target = Path(path).expanduser()
        if target.suffix.lower() in (".parquet", ".pq", ".parq") and not target.is_dir():
            return self["events"].to_parquet(target, **options)
        for name, table in self.items():
            table.to_parquet(target / f"{name}.parquet", **options)
        return target

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self["events"].__arrow_c_stream__(requested_schema)

    def __getitem__(self, name: str) -> Table:
        if name not in self._tables:
            raise KeyError(self._no_such(name))
        return self._tables[name]

    def __getattr__(self, name: str) -> Table:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._tables:
            raise AttributeError(self._no_such(name))
        return self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._tables]

    def __repr__(self) -> str:
        counts = "".join(f"  {name:<13}{len(table):>12,}\n" for name, table in self.items())
        advice = "Use .ops.to_pandas(), .events.to_arrow() or .to_parquet(FOLDER)."
        return f"<contprof tables, and their rows:\n{counts} {advice}>"

    def _no_such(self, name: object) -> str:
        return f"there is no table {name!r}; there are {', '.join(self._tables)}"

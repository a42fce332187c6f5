"""contprof.load(). The rest of this package is imported only when that is called."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    from contprof._tables.fr_dump import Path
    from contprof._tables.tables import Tables


def load(
    paths: Path | Iterable[Path] | None = None,
    *more: Path,
    incidents: bool = False,
    **selection: object,
) -> Tables:
    """Reads recordings as tables, for pandas, Arrow and Parquet.

    A path is whatever `fr-dump` takes: a dump, a stream's folder, a torch.profiler trace, or a
    folder for its newest incident. A pattern such as "dumps/*.frd" takes all that it matches.

    Keywords are fr-dump's selecting flags, such as `last="30s"`, `rank=[0, 3]`, `name="aten::*"`
    or `min_duration="1ms"`. A number for a duration is in seconds.

        tables = contprof.load("contprof-dumps", last="10s")
        tables.ops.to_pandas().groupby("name").duration_ns.sum()
        tables.to_parquet("tables")

    With `incidents`, it fills only `findings`, but from every incident in the folders and below.

    Raises FileNotFoundError for a missing input, ValueError for a wrong selection and OSError for
    an unreadable input. A damaged file gives what is readable, and a UserWarning.
    """
    import warnings

    from contprof._tables import fr_dump
    from contprof._tables.batches import Store
    from contprof._tables.tables import Tables

    flags = ["--incidents"] * incidents + fr_dump.flags(selection)
    file, notes = fr_dump.run([*flags, *fr_dump.inputs(paths, more)])
    tables = Tables(Store(file))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return tables

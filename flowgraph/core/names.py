"""Names for columns that come together from several tables."""

from collections.abc import Iterable

import pyarrow as pa


def distinct_names(names: Iterable[str]) -> list[str]:
    """A name that was used before, in any letter case, gets _1, _2 and so on."""
    taken: dict[str, str] = {}
    for name in names:
        unique, repeats = name, 0
        while unique.casefold() in taken:
            repeats += 1
            unique = f"{name}_{repeats}"
        taken[unique.casefold()] = unique
    return list(taken.values())


def distinct_fields(fields: Iterable[tuple[str, pa.DataType]]) -> pa.Schema:
    names, types = zip(*fields, strict=True)
    return pa.schema(zip(distinct_names(names), types, strict=True))

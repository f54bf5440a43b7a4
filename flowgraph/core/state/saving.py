"""Saving an object as the attributes that it lists, and restoring them into a new one.

The trees are a stored format, which every later version must open: an attribute's name is part of
it. They hold no scratch space, spare capacity or cache.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowgraph.core.batch import Batch
from flowgraph.core.errors import CheckpointError
from flowgraph.core.saved import Saved

_PLAIN = (type(None), bool, int, float, str, bytes, Batch)


class Kept:
    """Something that a checkpoint holds."""

    kept: Sequence[str] = ()
    """The attributes that are its state, in the order of restoring: a table before its columns.

    Each is something with `save` and `restore`; a number, text or batch, which keeps its type; an
    array, which keeps its shape unless it starts empty; a list, tuple or dict of a fixed number of
    these; or None for good. It is saved under its name, without the underscore.
    """

    def save(self) -> Saved:
        """All that it remembers. The arrays are its own, not copies."""
        return {name.lstrip("_"): _save(getattr(self, name)) for name in self.kept} or None

    def restore(self, saved: Saved) -> None:
        """Make a new one carry on where the one that was saved stood."""
        fresh = {name.lstrip("_"): getattr(self, name) for name in self.kept}
        parts = _restore(fresh or None, saved)
        for name in self.kept:
            setattr(self, name, parts[name.lstrip("_")])
        self.rebuild()

    def rebuild(self) -> None:
        """Work out, after restoring, what follows from the attributes that are kept."""


class _Misfit(CheckpointError):
    path = ""

    def __str__(self) -> str:
        return (
            f"the saved state{self.path} is not {self.args[0]}. The checkpoint is damaged, or "
            "another program wrote it. Put back a copy of its folder, or start with an empty one."
        )


def expect(fits: object, wanted: str) -> None:
    """Refuse a saved tree of another shape. `wanted` completes "the saved state is not"."""
    if not fits:
        raise _Misfit(wanted)


def fields(saved: Saved, *names: str) -> list[Saved]:
    """The values of a dict that has just these keys."""
    expect(isinstance(saved, dict) and saved.keys() == set(names), f"a dict of {list(names)}")
    return [saved[name] for name in names]


def rows_like(saved: Saved, like: NDArray[Any]) -> NDArray[Any]:
    """An array of any length, with the type and the other dimensions of `like`."""
    fits = isinstance(saved, np.ndarray) and (saved.dtype, saved.ndim) == (like.dtype, like.ndim)
    wanted = f"an array of {like.dtype} in rows of shape {like.shape[1:]}"
    expect(fits and saved.shape[1:] == like.shape[1:], wanted)
    return np.ascontiguousarray(saved)


def _save(part: Any) -> Saved:
    if hasattr(part, "save"):
        return part.save()
    if isinstance(part, dict):
        return {name: _save(each) for name, each in part.items()}
    if isinstance(part, list | tuple):
        return [_save(each) for each in part]
    if isinstance(part, np.generic):
        return part.item()
    if isinstance(part, (np.ndarray, *_PLAIN)):
        return part
    raise TypeError(f"a {type(part).__name__} cannot be kept. Give it save and restore methods.")


def _restore(fresh: Any, saved: Saved) -> Any:
    """What takes the place of `fresh`: itself, wherever it can be changed."""
    if hasattr(fresh, "restore"):
        fresh.restore(saved)
    elif isinstance(fresh, dict):
        for name, part in zip(fresh, fields(saved, *fresh), strict=True):
            fresh[name] = _restore_at(name, fresh[name], part)
    elif isinstance(fresh, list | tuple):
        expect(isinstance(saved, list) and len(saved) == len(fresh), f"a list of {len(fresh)}")
        return type(fresh)(map(_restore_at, range(len(fresh)), fresh, saved))
    elif isinstance(fresh, np.ndarray):
        rows = rows_like(saved, fresh)
        if not len(fresh):
            return rows
        expect(len(rows) == len(fresh), f"an array of {len(fresh)} rows")
        fresh[:] = rows
    else:
        expect(type(saved) is type(fresh), f"of type {type(fresh).__name__}")
        return saved
    return fresh


def _restore_at(place: str | int, fresh: Any, saved: Saved) -> Any:
    try:
        return _restore(fresh, saved)
    except _Misfit as misfit:
        misfit.path = f"[{place!r}]{misfit.path}"
        raise

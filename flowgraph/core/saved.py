"""What a checkpoint can hold."""

from typing import Any, TypeAlias

Saved: TypeAlias = Any
"""A tree of lists, and of dicts with text keys. Its leaves are None, bool, int (of 64 bits), float,
str, bytes, NumPy arrays of numbers, and `Batch`es.

An array may be its owner's own, which goes on changing: only the parts that changed are written.
A batch never changes, so one that was saved before is not written again.
"""

"""The state of a user's object, which is its attributes, as bytes."""

from collections.abc import Callable, Iterable
from datetime import date, time, timedelta
from enum import Enum
from functools import cached_property
from numbers import Number
from types import NoneType
from typing import Any

import msgspec

from flowgraph.core.classes import Classes, attributes_of
from flowgraph.core.errors import CheckpointError
from flowgraph.core.packing import Packer, Unpackable, Unpacker, encode
from flowgraph.core.saved import Saved
from flowgraph.core.state.saving import fields

_SIMPLE = (NoneType, Number, str, bytes, date, time, timedelta, Enum)
_OWN = "save()"
"""In the place of an attribute's name: what the user's own method gave."""
_ABSENT = object()


class Attributes:
    """Packs the objects that `make` makes. Two kinds of attribute are settings, which `__init__`
    gives again: an object that all of them share, and a simple value that has never varied.
    """

    def __init__(
        self, make: Callable[[], Any], likely: Iterable[object] = (), *, asks: bool = True
    ) -> None:
        """`likely` classes may be among the values. If it `asks`, an object's own `save` and
        `restore` take the place of its attributes.
        """
        self._make, self._classes, self._asks = make, Classes(likely), asks
        self._varied: set[str] = set()

    def save(self) -> Saved:
        """What all the bytes need. Ask after packing."""
        return {"classes": self._classes.save(), "varied": sorted(self._varied)}

    def restore(self, saved: Saved) -> None:
        classes, varied = fields(saved, "classes", "varied")
        self._classes.restore(classes)
        self._varied = set(varied)

    def pack(self, thing: Any, beside: Any = None) -> bytes:
        """`beside` is any other value to store with it."""
        packer, sample = Packer(self._classes, thing), self._sample
        trees, first = {}, packer.pack(beside)
        if self._saves_itself(thing):
            state, deleted = {_OWN: thing.save()}, []
        else:
            state = _state_of(thing)
            deleted = [name for name in sample if name not in state]
        name = ""
        try:
            for name, value in state.items():
                usual = sample.get(name, _ABSENT)
                if isinstance(value, _SIMPLE):
                    if not (type(value) is type(usual) and value == usual):
                        self._varied.add(name)
                elif value is usual or (callable(value) and value == usual):
                    continue
                else:
                    self._varied.add(name)
                packer.factory = getattr(usual, "default_factory", None)
                trees[name] = packer.pack(value)
            name = "an attribute"
            return encode([first, trees, deleted])
        except Unpackable as error:
            raise _refusal(thing, name, f"holds {error}") from None
        except RecursionError:
            raise _refusal(thing, name, "contains itself, or is nested too deeply") from None

    def unpack(self, content: bytes, thing: Any, first_take: Callable[[Any], object] = id) -> None:
        """Give a new object its state, once `first_take` has been given what was beside it."""
        first, trees, deleted = msgspec.msgpack.decode(content)
        unpacker, fresh, state = Unpacker(self._classes, thing), _state_of(thing), {}
        first_take(unpacker.unpack(first))
        for name, tree in trees.items():
            unpacker.factory = getattr(fresh.get(name), "default_factory", None)
            try:
                state[name] = unpacker.unpack(tree)
            except (LookupError, AttributeError, TypeError, ValueError) as error:
                raise misfit(thing, f"its {name} cannot be made again ({error})") from error
        if self._saves_itself(thing) != (_OWN in state):
            raise misfit(thing, "it has gained or lost its methods save and restore")
        if _OWN in state:
            thing.restore(state.pop(_OWN))
        transient = _transient(thing)
        for name, value in state.items():
            if name in self._varied and name not in transient:
                object.__setattr__(thing, name, value)
        for name in fresh.keys() & deleted:
            object.__delattr__(thing, name)

    @cached_property
    def _sample(self) -> dict[str, Any]:
        return _state_of(self._make())

    def _saves_itself(self, thing: object) -> bool:
        return self._asks and hasattr(type(thing), "save") and hasattr(type(thing), "restore")


def _transient(thing: object) -> Iterable[str]:
    names = getattr(type(thing), "transient", ())
    return (names,) if isinstance(names, str) else names


def _state_of(thing: object) -> dict[str, Any]:
    state = attributes_of(thing)
    for name in ("_seat", *_transient(thing)):
        state.pop(name, None)
    return state


def _refusal(thing: object, name: str, problem: str) -> CheckpointError:
    kind = type(thing).__name__
    plain = "numbers, text, times, containers, dataclasses or Structs"
    fix = f"Use {plain}"
    if name.isidentifier():
        fix = (
            f"If it is no state, write transient = [{name!r}] in the class, and __init__ will make "
            f"it again. Otherwise use {plain}, or give {kind} a save() and a restore(saved)"
        )
    return CheckpointError(f"{kind} cannot be put in a checkpoint: {name} {problem}. {fix}.")


def misfit(thing: object, problem: str) -> CheckpointError:
    return CheckpointError(
        f"{type(thing).__name__} cannot carry on from the checkpoint: {problem}. Put the code back "
        "as it was, rename the class so that it starts anew, or start with an empty folder."
    )

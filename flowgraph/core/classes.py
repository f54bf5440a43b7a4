"""The users' classes that saved values are made of: named in a checkpoint, and never imported."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

import msgspec

from flowgraph.core.saved import Saved
from flowgraph.core.state.saving import expect


def is_model(kind: type) -> bool:
    """Whether it is an enum, a Struct, a named tuple, a dataclass or a Pydantic model."""
    pydantic = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
    return (
        issubclass(kind, (Enum, msgspec.Struct, pydantic))
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
        or dataclasses.is_dataclass(kind)
    )


def fields_of(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind)]
    return list(getattr(kind, "__struct_fields__", None) or getattr(kind, "_fields", ()))


def attributes_of(thing: object) -> dict[str, Any]:
    """A new dict, with those in slots too."""
    state: Any = object.__getstate__(thing)
    own, slots = state if isinstance(state, tuple) else (state, {})
    return {**(own or {}), **slots}


class Classes:
    """Each has a number, under which its module, its name and its fields are saved."""

    def __init__(self, likely: Iterable[object] = ()) -> None:
        """The `likely` classes are preferred to others of the same name."""
        self._likely = [each for each in likely if isinstance(each, type)]
        self._entries: list[list[str]] = []
        self._numbers: dict[type, int] = {}
        self._found: dict[int, tuple[type, list[str]]] = {}

    def number(self, kind: type) -> int:
        if kind not in self._numbers:
            if (
                entry := [kind.__module__, kind.__qualname__, *fields_of(kind)]
            ) not in self._entries:
                self._entries.append(entry)
            self._numbers[kind] = self._entries.index(entry)
        return self._numbers[kind]

    def find(self, number: int) -> tuple[type, list[str]]:
        """The class as the program now defines it, and the fields that it had."""
        if number not in self._found:
            module, name, *fields = self._entries[number]
            self._found[number] = self._search(module, name, fields), fields
        return self._found[number]

    def save(self) -> Saved:
        return list(self._entries)

    def restore(self, saved: Saved) -> None:
        expect(isinstance(saved, list), "a list of classes")
        self._entries, self._numbers, self._found = list(saved), {}, {}

    def _search(self, module: str, name: str, fields: list[str]) -> type:
        def named(kinds: Iterable[Any]) -> list[type]:
            alike = (each for each in kinds if isinstance(each, type) and each.__qualname__ == name)
            return [each for each in alike if each.__module__ == module and is_model(each)]

        place: Any = sys.modules.get(module)
        for part in name.split("."):  # Not getattr, with which a module may import another.
            place = getattr(place, "__dict__", {}).get(part)
        if found := named([*self._likely, place]):
            return found[0]
        # One that is local to a function may have been defined many times. The last is in use.
        if found := named(_loaded()):
            return ([each for each in found if fields_of(each) == fields] or found)[-1]
        raise LookupError(f"the program has not loaded a class {module}.{name}")


def _loaded(base: type = object) -> Iterator[type]:
    kinds: list[type] = type.__subclasses__(base)
    for kind in kinds:
        yield kind
        yield from _loaded(kind)

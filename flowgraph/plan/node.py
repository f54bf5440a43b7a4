"""What every node of a plan can say about itself."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar

import pyarrow as pa

from flowgraph.core.expr import Column
from flowgraph.core.windows import Tumbling
from flowgraph.plan.origin import Origin


@dataclass(frozen=True, eq=False)
class Node:
    """One operator of the graph. The defaults are those of a node that passes its input on."""

    inputs: tuple["Node", ...]
    kind: ClassVar[str]
    stateless: ClassVar[bool] = False
    """Whether it remembers nothing and calls no user's object, so any plan can make it anew."""

    @cached_property
    def schema(self) -> pa.Schema:
        return self.inputs[0].schema

    @cached_property
    def grows(self) -> bool:
        """Whether it never retracts a row."""
        return all(each.grows for each in self.inputs)

    @cached_property
    def times(self) -> tuple[int, ...]:
        """The columns for which its watermark holds. The first is its event time."""
        return self.inputs[0].times

    @cached_property
    def settled(self) -> tuple[int, ...]:
        """Those of `times` whose rows of one value all come in the step that passes that value."""
        return ()

    @property
    def aligned_to(self) -> Tumbling | None:
        """The windows at whose starts its watermark stops, so that it holds for those too."""
        return None

    @cached_property
    def in_order_per(self) -> tuple[int, ...]:
        """Columns such that the rows of each of their values come in event-time order."""
        return ()

    @cached_property
    def origins(self) -> frozenset[Origin]:
        return frozenset().union(*(each.origins for each in self.inputs))

    @property
    def finite(self) -> bool:
        return all(origin.finite for origin in self.origins)

    @property
    def waits_for(self) -> str | None:
        """What must be complete before it emits, if it goes by the watermark."""
        return None

    @property
    def clocks(self) -> tuple["Node", ...]:
        """The inputs from whose watermarks its own follows."""
        return self.inputs

    @property
    def unbounded(self) -> bool:
        """Whether its state can grow for as long as rows come."""
        return False

    @property
    def stands_for(self) -> "Node | None":
        """A plainer node with the same output, whose identity it takes."""
        return None

    @property
    def detail(self) -> str:
        return ""

    def edge(self, port: int) -> str:
        """The condition, columns or key by which it reads an input."""
        return self.detail

    @property
    def columns(self) -> list[Column]:
        return [Column(index, each.type, each.name) for index, each in enumerate(self.schema)]

    def signature(self) -> tuple[object, ...]:
        """Equal for nodes that do the same work on the very same inputs."""
        return type(self), *(getattr(self, each.name) for each in fields(self) if each.compare)


def walk(
    roots: Iterable[Node], by_clock: bool = False, until: Callable[[Node], bool] | None = None
) -> Iterator[Node]:
    """Every node that the roots read, each once and after its own inputs.

    It gives a node for which `until` holds, but does not go below it.
    """
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if not (until and until(node)):
                below = node.clocks if by_clock else node.inputs
                stack += [(each, False) for each in reversed(below)]


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from flowgraph.core.attributes import Attributes, misfit
from flowgraph.core.batch import Batch
from flowgraph.core.calling import UserCode
from flowgraph.core.errors import CheckpointError, SchemaError
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.saved import Saved
from flowgraph.core.state.saving import expect, fields
from flowgraph.core.threads import until_stopped
from flowgraph.core.types import sql_name


class Applied(Operator):
    """A user's own operator, held to what was declared of it.

    If it does not say how it is saved, its attributes are its state, as those of a process are.
    """

    def __init__(self, code: UserCode, columns: pa.Schema, grows: bool) -> None:
        self._own: Operator = code.function()
        self._name, self._types, self._grows = code.name, columns.types, grows
        self._attributes = Attributes(partial(self._another, code), asks=False)
        self.state = self._own.state

    def save(self) -> Saved:
        if self._saves_itself():
            return {"own": self._own.save()}
        packed = np.frombuffer(self._attributes.pack(self._own), np.uint8)
        return {"packed": packed, "attributes": self._attributes.save()}

    def restore(self, saved: Saved) -> None:
        expect(isinstance(saved, dict), "a dict")
        if self._saves_itself() != ("own" in saved):
            raise misfit(self._own, "it has gained or lost its own way of being saved")
        if "own" in saved:
            self._own.restore(saved["own"])
        else:
            packed, attributes = fields(saved, "packed", "attributes")
            self._attributes.restore(attributes)
            self._attributes.unpack(packed.tobytes(), self._own)
        self.state = self._own.state

    def _another(self, code: UserCode) -> object:
        """To tell state from settings. A function that always gives one operator tells nothing."""
        return object() if (other := code.function()) is self._own else other

    def _saves_itself(self) -> bool:
        kind = type(self._own)
        saves, restores = kind.save is not Operator.save, kind.restore is not Operator.restore
        if saves != restores and not self._own.kept:
            raise CheckpointError(
                f"{kind.__name__} cannot be put in a checkpoint: it has only one of the methods "
                "save() and restore(saved). Give it both, or neither."
            )
        return saves or bool(self._own.kept)

    def on_batch(self, port: int, batch: Batch) -> Output:
        return self._checked(self._own.on_batch(port, batch))

    def on_step(self, watermarks: Sequence[int]) -> Output:
        return self._checked(self._own.on_step(watermarks))

    def watermark(self, watermarks: Sequence[int]) -> int:
        return self._own.watermark(watermarks)

    def _checked(self, outputs: Output | None) -> Output:
        for each in until_stopped(outputs or ()):
            if not isinstance(each, Failure) and (problem := self._problem(each)):
                raise SchemaError(f"{self._name} gave {problem}")
            yield each

    def _problem(self, batch: object) -> str | None:
        if not isinstance(batch, Batch):
            return f"a {type(batch).__name__}. Yield a Batch, such as Batch.from_arrow(rows)."
        if (types := [column.type for column in batch.columns()]) != self._types:
            found, wanted = (
                ", ".join(f"{sql_name(each)} ({each})" for each in some)
                for some in (types, self._types)
            )
            return f"the columns {found}, but its schema has {wanted}. Make them agree."
        if self._grows and (batch.counts() < 0).any():
            return "a retraction. Declare that it does: apply(..., retracts=True)."
        return None

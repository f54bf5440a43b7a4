from collections.abc import Sequence

import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.calling import UserCode
from flowgraph.core.errors import SchemaError
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.threads import until_stopped
from flowgraph.core.types import sql_name


class Applied(Operator):
    """A user's own operator, held to what was declared of it."""

    def __init__(self, code: UserCode, columns: pa.Schema, grows: bool) -> None:
        self._own: Operator = code.function()
        self._name, self._types, self._grows = code.name, columns.types, grows
        self.state = self._own.state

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

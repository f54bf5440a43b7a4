"""An operator's saved state with its large leaves on disk. It is still a tree that can be saved."""

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.disk import Disk
from flowgraph.core.saved import Saved

_SMALL = 256
_ARRAY = {"bytes", "dtype", "shape"}


def park(tree: Saved, disk: Disk) -> Saved:
    if isinstance(tree, dict):
        return {name: park(each, disk) for name, each in tree.items()}
    if isinstance(tree, list):
        return [park(each, disk) for each in tree]
    if not isinstance(tree, np.ndarray):
        return disk.park(tree) if isinstance(tree, Batch) else tree
    if tree.nbytes <= _SMALL:
        return tree.copy()  # It may be a view of a large one.
    data = pa.py_buffer(np.ascontiguousarray(tree).reshape(-1).view(np.uint8))
    column = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
    return {"bytes": disk.park(Batch.of([column])), "dtype": tree.dtype.str, "shape": [*tree.shape]}


def unpark(tree: Saved) -> Saved:
    """A copy in memory, which its taker may change."""
    if isinstance(tree, dict) and tree.keys() == _ARRAY:
        data = arrays.buffer(tree["bytes"].column(0), np.uint8)
        return data.copy().view(tree["dtype"]).reshape(tree["shape"])
    if isinstance(tree, dict):
        return {name: unpark(each) for name, each in tree.items()}
    if isinstance(tree, list):
        return [unpark(each) for each in tree]
    if isinstance(tree, Batch):
        return tree.compact()
    return tree.copy() if isinstance(tree, np.ndarray) else tree

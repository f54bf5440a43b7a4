"""H3 cells, as numbers or as text. The h3 library is loaded when one is first computed."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa

from flowgraph.core.expr import RowError
from flowgraph.core.types import BOOLEAN, FLOAT, INTEGER, TEXT
from flowgraph.functions.kernels import Kernel, Numbers, columns, per_value, require, vectorised
from flowgraph.functions.registry import define, define_configured
from flowgraph.spatial.points import require_on_earth

_FINEST = 15
_RESOLUTIONS = f"a resolution runs from 0 to {_FINEST}."


def _h3() -> Any:
    return import_module("h3.api.basic_int")


def _cells(lat: Numbers, lon: Numbers, resolutions: Numbers) -> Numbers:
    require((resolutions >= 0) & (resolutions <= _FINEST), _RESOLUTIONS)
    try:
        require_on_earth(lon, lat)
    except RowError as error:
        reason = str(error).replace("the longitude comes first", "H3 takes the latitude first")
        raise RowError(reason, error.rows) from None
    cells = map(_h3().latlng_to_cell, lat.tolist(), lon.tolist(), resolutions.tolist())
    return np.fromiter(cells, np.int64, len(lat))


def _number(cell: int | str) -> int | None:
    try:
        number = int(cell, 16) if isinstance(cell, str) else cell
    except ValueError:
        return None
    return number if 0 < number < 2**63 and _h3().is_valid_cell(number) else None


def _per_cell(function: Callable[[int], Any], result: pa.DataType) -> Kernel:
    def run(cell: int | str) -> Any:
        if (number := _number(cell)) is None:
            raise RowError(f"{cell!r:.40} is no H3 cell. Make one with h3_latlng_to_cell.")
        return function(number)

    return per_value(run, result)


def _parents(form: pa.DataType) -> Callable[[int], Kernel]:
    def make(resolution: int) -> Kernel:
        def parent(cell: int) -> int | str:
            if resolution > (own := _h3().get_resolution(cell)):
                raise RowError(f"the cell's resolution is {own}. Ask for no finer one.")
            number: int = _h3().cell_to_parent(cell, resolution)
            return _text(number) if form == TEXT else number

        if not 0 <= resolution <= _FINEST:
            raise RowError(_RESOLUTIONS)
        return _per_cell(parent, form)

    return make


def _text(cell: int) -> str:
    return f"{cell:x}"


def _outline(cell: int) -> str:
    corners = _h3().cell_to_boundary(cell)
    return f"POLYGON (({', '.join(f'{lon} {lat}' for lat, lon in (*corners, corners[0]))}))"


def _named_cells(*args: pa.Array) -> pa.Array:
    return per_value(_text, TEXT)(vectorised(_cells, INTEGER)(*args))


_PLACE = [FLOAT, FLOAT, INTEGER]
_OF_A_CELL: list[tuple[str, pa.DataType, Callable[[int], Any]]] = [
    ("h3_cell_to_lat", FLOAT, lambda cell: _h3().cell_to_latlng(cell)[0]),
    ("h3_cell_to_lng", FLOAT, lambda cell: _h3().cell_to_latlng(cell)[1]),
    ("h3_cell_to_boundary_wkt", TEXT, _outline),
    ("h3_get_resolution", INTEGER, lambda cell: _h3().get_resolution(cell)),
    ("h3_h3_to_string", TEXT, _text),
    ("h3_string_to_h3", INTEGER, int),
]
define("h3_latlng_to_cell", _PLACE, INTEGER, vectorised(_cells, INTEGER), True)
define("h3_latlng_to_cell_string", _PLACE, TEXT, columns(_named_cells), True)
for _form in (INTEGER, TEXT):
    for _name, _result, _function in _OF_A_CELL:
        define(_name, [_form], _result, _per_cell(_function, _result), True)
    define("h3_is_valid_cell", [_form], BOOLEAN, per_value(lambda c: bool(_number(c)), BOOLEAN))
    define_configured("h3_cell_to_parent", [_form, INTEGER], _form, _parents(_form), True)

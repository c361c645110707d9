"""Draws as labelled xarray objects, in the layout that ArviZ reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hdsl.arrays import Array
from hdsl.expr import Dim, evaluate
from hdsl.ir import Quantity
from hdsl.results.posterior import Posterior

if TYPE_CHECKING:
    import xarray as xr

SAMPLE_DIMS = ("chain", "draw")


def dataset(items: Iterable[tuple[str, Dim | None, Array]]) -> xr.Dataset:
    """Arrays shaped (chain, draw, size) or (size,). A name that ArviZ reserves or netCDF refuses gains underscores."""
    import xarray as xr

    items, taken = list(items), set(SAMPLE_DIMS)

    def unique(name: str) -> str:
        name = name.replace("/", "_")
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    names = [unique(name) for name, _, _ in items]
    dims = {dim: unique(dim.name) for dim in dict.fromkeys(dim for _, dim, _ in items) if dim}
    coords: dict[str, Array] = {name: _labels(dim) for dim, name in dims.items()}
    variables = {}
    for name, (_, dim, values) in zip(names, items, strict=True):
        leading = SAMPLE_DIMS[: values.ndim - 1]
        coords |= {axis: np.arange(size) for axis, size in zip(leading, values.shape, strict=False)}
        variables[name] = ((*leading, dims[dim]), values) if dim else (leading, values[..., 0])
    return xr.Dataset(variables, coords)


def groups(posterior: Posterior, quantities: Sequence[Quantity]) -> dict[str, xr.Dataset]:
    """`posterior` holds these quantities, and its attribute `left_to_redraw` names the other reported ones."""
    model, draws = posterior.binding.model, posterior.draws
    left = [quantity.name for quantity in model.reported if quantity not in quantities]
    held = dataset((q.name, q.dim, draws.of(q)) for q in quantities).assign_coords(
        dict(zip(SAMPLE_DIMS, map(np.arange, draws.shape), strict=True))
    )
    found = {
        "posterior": held.assign_attrs({"left_to_redraw": ", ".join(left)} if left else {}),
        "observed_data": dataset((r.name, r.dim, evaluate(r.value)) for r in model.responses),
    }
    if posterior.divergent is not None:
        found["sample_stats"] = dataset([("diverging", None, posterior.divergent[..., None])])
    return found


def _labels(dim: Dim) -> Array:
    # NumPy's own text type is far quicker to fill from row numbers, but pads every label to the longest.
    return (
        dim.keys.astype(f"U{len(str(dim.keys.max())) + 1}")
        if isinstance(dim.keys, np.ndarray)
        else np.array(dim.labels, dtype=object)
    )

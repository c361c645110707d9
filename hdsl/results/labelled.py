"""Draws as labelled xarray objects, in the layout that ArviZ reads."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hdsl.arrays import Array
from hdsl.expr import Dim, evaluate
from hdsl.ir import Quantity
from hdsl.results.posterior import Posterior

if TYPE_CHECKING:
    import xarray as xr

SAMPLE_DIMS = ("chain", "draw")


def dataset(items: Iterable[tuple[str, Dim | None, Array]], shape: Sequence[int] = ()) -> xr.Dataset:
    """Arrays shaped (chain, draw, size) or (size,). A name that ArviZ reserves or netCDF refuses gains underscores.

    `shape` gives the chains and draws even if there is no array.
    """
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
    coords = {name: _labels(dim) for dim, name in dims.items()}
    variables, sizes = {}, dict(zip(SAMPLE_DIMS, shape, strict=False))
    for name, (_, dim, values) in zip(names, items, strict=True):
        leading = SAMPLE_DIMS[: values.ndim - 1]
        sizes |= zip(leading, values.shape, strict=False)
        variables[name] = ((*leading, dims[dim]), values) if dim else (leading, values[..., 0])
    return xr.Dataset(variables, coords | {axis: np.arange(size) for axis, size in sizes.items()})


def groups(posterior: Posterior, quantities: Sequence[Quantity]) -> dict[str, xr.Dataset]:
    """`posterior` holds these quantities, and its attribute `left_to_redraw` names the other reported ones."""
    model, draws = posterior.binding.model, posterior.draws
    left = [quantity.name for quantity in model.reported if quantity not in quantities]
    held = dataset(((q.name, q.dim, draws.of(q)) for q in quantities), draws.shape)
    held.attrs = {"left_to_redraw": ", ".join(left)} if left else {}
    found = {
        "posterior": held,
        "observed_data": dataset((r.name, r.dim, evaluate(r.value)) for r in model.responses),
    }
    if posterior.divergent is not None:
        found["sample_stats"] = dataset([("diverging", None, posterior.divergent[..., None])])
    return found


def _labels(dim: Dim) -> Any:
    """As plain objects, since pandas would otherwise take long to convert them to its own text type."""
    import pandas as pd

    return pd.Index(dim.labels, dtype=object)

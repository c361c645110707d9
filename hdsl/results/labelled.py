"""Draws as labelled xarray objects, in the layout that ArviZ reads."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hdsl.arrays import Array
from hdsl.distributions.categorical import is_numbered
from hdsl.expr import Dim, Var, evaluate
from hdsl.ir import Quantity, Response
from hdsl.results.grid import unsigned_zeros
from hdsl.results.posterior import Posterior

if TYPE_CHECKING:
    import xarray as xr

SAMPLE_DIMS = ("chain", "draw")


def dataset(items: Iterable[tuple[str, Dim | None, Array]], shape: Sequence[int] = ()) -> xr.Dataset:
    """Arrays shaped (chain, draw, size) or (size,). A name that ArviZ reserves or netCDF refuses gains underscores.

    `shape` gives the chains and draws even if there is no array.
    """
    import xarray as xr

    items, taken = [(name, dim, unsigned_zeros(values)) for name, dim, values in items], set(SAMPLE_DIMS)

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


def indexed(values: xr.DataArray, index: Any) -> xr.DataArray:
    """With a pandas index as the labels of the last dimension."""
    import xarray as xr

    last = values.dims[-1]
    if index.nlevels == 1:
        return values.assign_coords({last: index.rename(last)})
    names = [f"{name}_" if name in values.dims else name for name in index.names]
    return values.drop_vars([last]).assign_coords(xr.Coordinates.from_pandas_multiindex(index.set_names(names), last))


def groups(posterior: Posterior, quantities: Sequence[Quantity]) -> dict[str, xr.Dataset]:
    """`posterior` holds these quantities, and its attribute `left_to_redraw` names the other reported ones."""
    model, draws = posterior.binding.model, posterior.draws
    left = [quantity.name for quantity in model.reported if quantity not in quantities]
    held = dataset(((q.name, q.dim, typed(draws.of(q), counts=is_count(q))) for q in quantities), draws.shape)
    for quantity, values in zip(quantities, held.data_vars.values(), strict=True):
        values.attrs |= codes_in_words(quantity)
    held.attrs = {"left_to_redraw": ", ".join(left)} if left else {}
    found = {
        "posterior": held,
        "observed_data": dataset(map(_observed, model.responses)),
    }
    if posterior.divergent is not None:
        found["sample_stats"] = dataset([("diverging", None, posterior.divergent[..., None])])
    return found


def codes_in_words(quantity: Quantity) -> dict[str, str]:
    """Attributes that say which level each code of a label stands for, where it is not the level's own number."""
    if quantity.levels is None or is_numbered(quantity.levels):
        return {}
    return {"levels": json.dumps(dict(enumerate(quantity.levels.labels, 1)))}


def is_count(quantity: Quantity) -> bool:
    return isinstance(quantity.expr, Var) and quantity.expr.discrete


def typed(values: Array, *, counts: bool) -> Array:
    """ArviZ picks its plots for counts by their type."""
    return values.astype(np.int64) if counts and (np.abs(values) < 2**63).all() else values


def _observed(response: Response) -> tuple[str, Dim, Array]:
    """An integer cannot be NaN, so a missing count is left out."""
    values, dim, counts = evaluate(response.value), response.dim, response.law.family.discrete
    if counts and np.isnan(values).any():
        present = np.flatnonzero(~np.isnan(values))
        values, dim = values[present], dim.subset(present)
    return response.name, dim, typed(values, counts=counts)


def _labels(dim: Dim) -> Any:
    """As plain objects, since pandas would otherwise take long to convert them to its own text type."""
    import pandas as pd

    return pd.Index(dim.labels, dtype=object)

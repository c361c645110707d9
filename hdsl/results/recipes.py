"""The laws of the unknowns that a saved fit leaves to be redrawn, as JSON and arrays.

The laws themselves are stored, not the rewrites that found them, so the file means the same to every later release.
Each node names its parts by their places in the list, and only built-in functions and families can be named.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hdsl.arrays import Array
from hdsl.distributions import FAMILIES, Law
from hdsl.expr import Apply, Data, Dim, Expr, Index, Matrix, Product, Reduce, Take, Var, evaluate, walk
from hdsl.expr.functions import FUNCTIONS
from hdsl.ir import Unknown
from hdsl.simulation import Draws, Redraw, Values

_EXTRAS = ("lower", "upper", "zero_inflated")


def describe(redraws: Sequence[Redraw], keep: Callable[[Array], object]) -> dict[str, Any]:
    """`keep` stores an array and returns what stands for it in the record."""
    nodes = walk([expr for r in redraws for expr in (r.unknown.var, *r.unknown.law.exprs)], lambda node: node.vars)
    places, dims = {node: place for place, node in enumerate(nodes)}, dict[Dim, int]()

    def dim(dim: Dim | None) -> int | None:
        return None if dim is None else dims.setdefault(dim, len(dims))

    def index(index: Index | None) -> list[Any] | None:
        return None if index is None else [keep(index.values), dim(index.dim), dim(index.into)]

    def entry(node: Expr) -> list[Any]:
        if not node.vars:
            return ["data", keep(evaluate(node)), dim(node.dim)]
        if isinstance(node, Var):
            return ["unknown", node.name, dim(node.dim)]
        if isinstance(node, Apply):
            return ["apply", node.function, *(places[child] for child in node.children)]
        if isinstance(node, Product):
            return ["product", places[node.source], dim(node.dim), *map(keep, node.matrix.arrays.values())]
        assert isinstance(node, Take | Reduce)
        return [node.how if isinstance(node, Reduce) else "take", places[node.source], index(node.index)]

    laws = [
        {
            "unknown": places[redraw.unknown.var],
            "seed": redraw.seed,
            "family": (law := redraw.unknown.law).family.name,
            "args": [places[arg] for arg in law.args],
            **{name: places[part] for name in _EXTRAS if (part := getattr(law, name))},
        }
        for redraw in redraws
    ]
    return {"laws": laws, "nodes": list(map(entry, nodes)), "dims": [dim.size for dim in dims]}


def _matrix(arrays: Sequence[Array], dim: Dim, into: Dim | None) -> Matrix:
    from scipy import sparse

    if into is None:
        raise ValueError("a stored matrix multiplies no vector")
    if len(arrays) == 1:
        return Matrix("stored", arrays[0].reshape(dim.size, into.size), dim, into)
    values = sparse.csr_array(tuple(arrays), (dim.size, into.size))
    values.check_format()  # SciPy's products trust the positions
    return Matrix("stored", values, dim, into)


def restore(
    record: Mapping[str, Any], array: Callable[[int], Array], values: Values, shape: tuple[int, int]
) -> dict[str, Redraw]:
    dims: dict[int | None, Any] = {None: None}
    dims |= {at: Dim(f"dim{at}", size) for at, size in enumerate(record["dims"])}
    nodes: list[Expr] = []

    def index(positions: int, dim: int | None, into: int) -> Index:
        return Index("stored", array(positions).astype(np.intp), dims[dim], dims[into])

    for kind, first, *rest in record["nodes"]:
        if kind == "data":
            nodes.append(Data("stored", array(first), dims[rest[0]]))
        elif kind == "unknown":
            nodes.append(Var(first, dims[rest[0]]))
        elif kind == "apply" and first in FUNCTIONS:
            nodes.append(Apply(first, *(nodes[place] for place in rest)))
        elif kind == "take":
            nodes.append(Take(nodes[first], index(*rest[0])))
        elif kind == "product":
            nodes.append(Product(_matrix([*map(array, rest[1:])], dims[rest[0]], nodes[first].dim), nodes[first]))
        elif kind in ("sum", "min", "max"):
            nodes.append(Reduce(kind, nodes[first], rest[0] and index(*rest[0])))
        else:
            raise ValueError(f"a stored law holds '{kind}'")
    redraws: dict[str, Redraw] = {}
    parents = Draws(values, shape, redraws)
    for stored in record["laws"]:
        extras = (nodes[stored[name]] if name in stored else None for name in _EXTRAS)
        law, var = (
            Law(FAMILIES[stored["family"]], tuple(nodes[at] for at in stored["args"]), *extras),
            nodes[stored["unknown"]],
        )
        if not isinstance(var, Var) or not law.vars <= values.keys() | redraws.keys():
            raise ValueError("a stored law reads an unknown that the file lacks")
        redraws[var.name] = Redraw(Unknown(var, law), parents, stored["seed"])
    return redraws

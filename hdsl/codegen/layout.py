"""Decide what a generated program names: its data, sizes, unknowns and intermediate values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from hdsl.expr import Apply, Data, Dim, Expr, Operation, Product, Reduce, Take, Var, fold, walk
from hdsl.expr.build import map_known
from hdsl.expr.printer import Named
from hdsl.ir import shown

MAX_NAME = 40
_READABLE = frozenset({"add", "sub", "mul", "div", "neg", "pow", "square", "sqrt", "log", "exp", "logit"})


def fold_known(roots: Sequence[Expr], keep: Collection[str] = _READABLE) -> dict[Expr, Expr]:
    """Each node, with the known parts that use functions outside `keep` computed into data."""

    def folded(node: Expr) -> Expr:
        parts = walk([node])
        simple = all(not part.children or (isinstance(part, Apply) and part.function in keep) for part in parts)
        name = next((part.name for part in parts if isinstance(part, Data)), "constant")
        return node if simple else fold(node, f"{name}_term")

    return map_known(roots, folded)


class Names:
    """Unique ASCII identifiers. Nothing else of a user's text ever reaches a program."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)

    def new(self, wanted: str, endings: Collection[str] = ("",)) -> str:
        """A name that is free with each of the endings."""
        letters = "".join(map(_ascii, unicodedata.normalize("NFKD", shown(wanted))))
        stem = re.sub("_+", "_", letters)[:MAX_NAME].strip("_")
        stem = stem if stem[:1].isalpha() else f"x{stem}"
        name, number = stem, 1
        while any(name + ending in self._taken for ending in endings):
            number += 1
            name = f"{stem}_{number}"
        self._taken.update(name + ending for ending in endings)
        return name


def _ascii(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() else "_"
    words = unicodedata.name(character, "").lower().split()
    return (
        "" if unicodedata.combining(character) else words[-1] if words[:1] == ["greek"] and words[-1].isalpha() else "_"
    )


class Layout:
    """Names for everything that `roots` reach.

    An intermediate value gets a name if the spec gave it one, if it is indexed, summed by position or a side of a
    matrix product or an `Operation`, if it is used twice and is more than one step, or if `needs_name` says so. `steps`
    lists them, each after those it reads.
    """

    def __init__(
        self,
        roots: Sequence[Expr],
        hints: Mapping[Expr, str],
        reserved: Iterable[str],
        dims: Iterable[Dim | None] = (),
        needs_name: Callable[[Expr], bool] = lambda node: False,
    ) -> None:
        nodes = walk(roots)
        self.namer = Names(reserved)
        self.variables = [node for node in nodes if isinstance(node, Var)]
        indices = [n.index for n in nodes if isinstance(n, Take | Reduce) and n.index]
        self.indices = list(dict.fromkeys(indices + [i for n in nodes if isinstance(n, Operation) for i in n.indices]))
        self.matrices = list(dict.fromkeys(node.matrix for node in nodes if isinstance(node, Product)))
        reached = [*(node.dim for node in nodes), *dims]
        reached += [dim for node in nodes if isinstance(node, Operation) for dim in node.sizes]
        self.dims = list(dict.fromkeys(dim for dim in reached if dim))
        counts = {dim.count for dim in self.dims}
        self.data = [node for node in nodes if isinstance(node, Data) and node not in counts]
        uses = Counter([*roots, *(child for node in nodes for child in node.children)])
        gathered = {node.source for node in nodes if isinstance(node, Take | Product)}
        gathered |= {child for node in nodes if isinstance(node, Operation) for child in node.children if child.dim}
        self.steps = [
            node
            for node in nodes
            if node.children
            and (
                node in hints
                or node in gathered
                or isinstance(node, Product | Operation)
                or (isinstance(node, Reduce) and node.index)
                or (uses[node] > 1 and node.vars and not _is_small(node))
                or needs_name(node)
            )
        ]
        # The user's own names go first, so that they are the ones kept as written.
        wanted: dict[Named, str] = {node: node.name for node in self.variables}
        wanted |= {node: hints[node] for node in self.steps if node in hints}
        wanted |= {node: node.name for node in self.data}
        wanted |= {index: index.name for index in self.indices}
        wanted |= {dim.count: dim.count.name for dim in self.dims}
        wanted |= {node: f"t{number}" for number, node in enumerate((n for n in self.steps if n not in hints), 1)}
        self.names = {item: self.namer.new(name) for item, name in wanted.items()}
        self.names |= {matrix: self.namer.new(matrix.name, matrix.arrays) for matrix in self.matrices}
        # Under `ref=`, `sum=0` and `LKJ`, the spec's name goes to the whole value, and not to what is sampled for it.
        wholes = {hints[step]: step for step in self.steps if step in hints}
        for part in (var for var in self.variables if shown(var.name) != var.name.replace("`", "")):
            if whole := wholes.pop(shown(part.name), None):
                self.names[whole] = self.names[part]
            self.names[part] = self.namer.new(f"{shown(part.name)}_sampled")

    def size(self, dim: Dim) -> str:
        """The name of the whole number that holds a dim's size. As `dim.count`, it may appear in expressions too."""
        return self.names[dim.count]


def _is_small(node: Expr) -> bool:
    return isinstance(node, Take) or (isinstance(node, Apply) and not any(child.children for child in node.children))

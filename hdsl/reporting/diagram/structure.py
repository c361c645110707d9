"""What a plate diagram shows: the spec's statements as nodes, what each reads, and which plates hold it."""

from collections.abc import Iterator
from dataclasses import dataclass

from hdsl.binding import Binding
from hdsl.expr import Dim
from hdsl.semantics import Definition, Stochastic
from hdsl.semantics.expressions import is_aggregate, is_lag
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree, unparse


@dataclass(frozen=True)
class Node:
    names: tuple[str, ...]  # the left sides, as written
    role: str  # "observed", "unknown", "new", "derived" or "data"
    distribution: str = ""

    @property
    def lines(self) -> tuple[str, ...]:
        return (*self.names, f"~ {self.distribution}") if self.distribution else self.names


@dataclass(frozen=True)
class Plate:
    label: str
    members: frozenset[int]


@dataclass(frozen=True)
class Diagram:
    nodes: tuple[Node, ...]
    edges: tuple[tuple[int, int], ...]  # from parent to child
    plates: tuple[Plate, ...]  # an outer plate comes before those inside it


def diagram_of(binding: Binding) -> Diagram:
    spec, scope = binding.spec, binding.scope
    dims_by_name = {q.name: q.dim for q in binding.model.quantities} | {r.name: r.dim for r in binding.model.responses}
    nodes: list[Node] = []
    dims: list[Dim | None] = []
    rights: list[tree.Node] = []
    places: dict[str, int] = {}
    derived = [line for name, line in spec.definitions.items() if name in dims_by_name and name not in spec.stochastics]
    lines: list[Stochastic | Definition] = [*dict.fromkeys(spec.stochastics.values()), *derived]
    for line in lines:
        targets = line.targets if isinstance(line, Stochastic) else (line.target,)
        names = tuple(" ".join(target.span.text.split()) for target in targets)
        if isinstance(line, Stochastic):
            role = "observed" if line.target.name in scope.observed else "new" if line.new else "unknown"
            nodes.append(Node(names, role, line.distribution.name))
        else:
            nodes.append(Node(names, "derived"))
        places |= {target.name: len(dims) for target in targets}
        dims.append(dims_by_name[line.target.name])
        rights.append(line.right)
    edges = []
    pending = list(enumerate(rights))
    for child, right in pending:
        for read in _reads(right, frozenset(dims_by_name) - scope.observed.keys()):
            name = read.text if isinstance(read, tree.Name) else unparse(read)
            if name not in places and is_lag(read) and scope.reads_unknown(read):
                # An arrow from a value to its own lag would close a circle, so the label alone says that.
                parents = [*read.args[: not binding.is_own_lag(read)], *filter(None, [read.named.get("first")])]
                places[name] = len(nodes)
                pending += [(len(nodes), parent) for parent in parents]
                nodes.append(Node((name,), "derived"))
                dims.append(binding.grain(read))
            if name not in places and (scope.columns_in(read) or isinstance(read, tree.Call)):
                places[name] = len(nodes)
                nodes.append(Node((name,), "data"))
                dims.append(dims[child] or binding.grain(read))
            if places.get(name, child) != child:
                edges.append((places[name], child))
                own, reader = dims[places[name]], dims[child]
                if nodes[places[name]].role == "data" and own and reader and reader.size < own.size:
                    dims[places[name]] = reader  # a column that a level's line reads is constant within the level
    return Diagram(tuple(nodes), tuple(dict.fromkeys(edges)), _plates(binding, dims))


def _reads(node: tree.Node, unknown: frozenset[str]) -> Iterator[tree.Node]:
    """A grouping shows as a plate, and an aggregate of the data is a constant, so neither is a parent."""
    if isinstance(node, tree.Name) or (isinstance(node, tree.Call) and node.function.text in ("lag", "missing")):
        yield node
    elif is_aggregate(node):
        yield from (part for part in node.descendants() if isinstance(part, tree.Name) and part.text in unknown)
    elif isinstance(node, tree.Subscript):
        levels = (index for index in node.indices if is_lag(index) or any(n.text in unknown for n in names_in(index)))
        for child in (node.base, *levels):
            yield from _reads(child, unknown)
    else:
        for child in node.children:
            yield from _reads(child, unknown)


def _plates(binding: Binding, dims: list[Dim | None]) -> tuple[Plate, ...]:
    levels, scope = binding.levels, binding.scope
    used = [dim for dim in dict.fromkeys(dims) if dim and (levels.keys(dim) or scope.frame_of(dim))]
    plates: dict[frozenset[int], str] = {}
    for outer in sorted(used, key=lambda dim: dim.is_rows):
        inside = [inner for inner in used if levels.lies_within(inner, outer)]
        name = ", ".join(key.text for key in levels.keys(outer))
        label = f"{name} ({outer.size:,})" if name else f"{outer.size:,} rows"
        # With one row for each level, the two plates are one, and the grouping names it.
        plates.setdefault(frozenset(at for at, dim in enumerate(dims) if dim in inside), label)
    return tuple(Plate(plates[members], members) for members in sorted(plates, key=len, reverse=True))

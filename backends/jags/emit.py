"""A graph as JAGS source, with its data and initial values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen import Layout, render
from hdsl.expr import ONE, ZERO, Apply, Data, Dim, Expr, Index, Reduce, Take, evaluate, walk

from .constants import UNFIXED, with_safe_constants
from .dialect import LINKS, RESERVED, JagsPrinter, counter
from .functions import in_jags_functions
from .graph import CHECK_LIMIT, Graph, Relation
from .loops import without_loops

LONG_LINE = 9  # a part with more operations than this gets a line of its own


@dataclass(frozen=True)
class Source:
    text: str
    data: Mapping[str, Floats]
    inits: Mapping[str, Floats]  # shaped (chain, size)
    names: Mapping[Expr, str]  # the node that holds each unknown, check and kept expression


@dataclass
class _Block:
    """Lines that share a loop."""

    dim: Dim | None
    loop: str = ""
    lines: list[str] = field(default_factory=list)


def emit(graph: Graph, kept: Mapping[Expr, str] | None = None, *, readable: bool = False) -> Source:
    """`kept` names expressions that must be nodes. Unless `readable`, all that is known is computed beforehand."""
    kept = kept or {}
    checks = [check.relation for check in graph.checks]
    written = [*(expr for relation in (*graph.relations, *checks) for expr in relation.exprs), *kept]
    opened, loops = without_loops(written)
    opened |= {expr: expr for relation in loops for expr in relation.exprs}
    known = with_safe_constants(list(opened.values()), readable=readable)
    safe, written = known | {node: known[value] for node, value in opened.items()}, list(opened)
    spelled = in_jags_functions(list(safe.values()))
    lowered = {node: spelled[value] for node, value in safe.items()}
    relations = [relation.map(lowered.__getitem__) for relation in (*graph.relations, *loops)]
    if any(UNFIXED.name in value.vars for value in safe.values()):
        relations.append(Relation(UNFIXED, "dunif", (ZERO, ONE), comment="Keeps JAGS from merging tiny constants"))
    checks = [relation.map(lowered.__getitem__) for relation in checks]
    hints = {lowered[expr]: name for expr, name in (graph.hints | dict(kept)).items() if expr in lowered}
    roots = [relation.left for relation in relations] + [lowered[expr] for expr in written]
    writer = _Writer(roots, hints)
    body = writer.blocks(relations, [lowered[expr] for expr in kept])
    text = render(__package__, "model.bug.jinja", body=body, checks=writer.blocks(checks, []), limit=CHECK_LIMIT)
    names = {expr: writer.names[lowered[expr]] for expr in lowered if lowered[expr] in writer.names}
    return Source(text, writer.data(), {names[node]: start for node, start in graph.inits.items()}, names)


class _Writer:
    def __init__(self, roots: Sequence[Expr], hints: Mapping[Expr, str]) -> None:
        nodes = walk(roots)
        summed = {node.source for node in nodes if isinstance(node, Reduce)}
        long = _long_parts(nodes, hints)
        # A root that appears in several lines is short as a rule, so each is counted once.
        self.layout = Layout(list(dict.fromkeys(roots)), hints, RESERVED, needs_name=(summed | long).__contains__)
        self.names = self.layout.names
        self.gathers = {node.index for node in nodes if isinstance(node, Take) and node.index.dim}
        self.ranges = {node.index: self._range(node.index) for node in nodes if isinstance(node, Reduce) and node.index}
        self.printer = JagsPrinter(self.names, self.ranges)
        self.unwritten = set(self.layout.steps)
        self.sizes = {dim for dim in self.layout.dims if dim.count in nodes}

    def _range(self, index: Index) -> tuple[Expr, Expr]:
        last = np.cumsum(index.counts.values)
        ends = Data("first", last - index.counts.values + 1, index.into), Data("last", last, index.into)
        self.names |= {end: self.layout.namer.new(f"{index.name}_{end.name}") for end in ends}
        return ends

    def blocks(self, relations: Sequence[Relation], others: Sequence[Expr]) -> list[_Block]:
        """The likelihood first, as textbooks have it, and each named value after the first line that reads it."""
        lines: list[tuple[Dim | None, str]] = []
        for relation in relations:
            if relation.comment:
                lines.append((relation.left.dim, f"# {relation.comment}"))
            lines += [self._relation(relation), *self._steps(relation.exprs)]
        blocks: dict[Dim | None, _Block] = {}
        for dim, line in [*lines, *self._steps(others)]:
            loop = f"{counter(dim)} in 1:{self.layout.size(dim)}" if dim else ""
            blocks.setdefault(dim, _Block(dim, loop)).lines.append(line)
        self.sizes |= {dim for dim in blocks if dim}
        return sorted(blocks.values(), key=lambda block: block.dim is None)

    def _steps(self, exprs: Sequence[Expr]) -> list[tuple[Dim | None, str]]:
        steps = [node for node in reversed(walk(exprs)) if node in self.unwritten]
        self.unwritten -= set(steps)
        return [(step.dim, self._assignment(step)) for step in steps]

    def _assignment(self, step: Expr) -> str:
        left = self.printer.text(step)
        if isinstance(step, Apply) and step.function in LINKS and step.children[0].children:
            return f"{LINKS[step.function]}({left}) <- {self.printer.text(step.children[0])}"
        return f"{left} <- {self.printer.definition(step).text}"

    def _relation(self, relation: Relation) -> tuple[Dim | None, str]:
        left, first, text = relation.left, relation.args[0], self.printer.text
        if relation.distribution is None:
            if isinstance(first, Apply) and first.function == "sort":
                return None, f"{self.names[left]} <- sort({self.names[first.children[0]]})"
            return left.dim, f"{text(left)} <- {text(first)}"
        args = (text(arg) if arg.dim in (None, left.dim) else self.names[arg] for arg in relation.args)
        line = f"{text(left)} ~ {relation.distribution}({', '.join(args)})"
        if relation.lower or relation.upper:
            lower, upper = (text(end) if end else "" for end in (relation.lower, relation.upper))
            line += f" T({lower}, {upper})"
        return left.dim, line

    def data(self) -> dict[str, Floats]:
        known = [*self.layout.data, *(end for ends in self.ranges.values() for end in ends)]
        data = {self.layout.size(dim): dim.count.values for dim in self.layout.dims if dim in self.sizes}
        data |= {self.names[node]: evaluate(node) for node in known}
        data |= {self.names[matrix]: matrix.values for matrix in self.layout.matrices}
        indices = (index for index in self.layout.indices if index in self.gathers)
        return data | {self.names[index]: (index.values % index.into.size + 1).astype(float) for index in indices}


def _long_parts(nodes: Sequence[Expr], hints: Mapping[Expr, str]) -> set[Expr]:
    lengths: dict[Expr, int] = {}
    long = set()
    for node in nodes:
        lengths[node] = isinstance(node, Apply) + sum(lengths[child] for child in node.children)
        if lengths[node] > LONG_LINE and getattr(node, "function", "") != "c":  # a list is no single node
            long.add(node)
        if node in long or node in hints or not isinstance(node, Apply):
            lengths[node] = 0
    return long

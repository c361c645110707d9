"""Name and declare what a Stan program holds, and compute each intermediate value before it is read."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hdsl.codegen import Layout
from hdsl.errors import UnsupportedError
from hdsl.expr import Apply, Data, Dim, Expr, Matrix, Operation, Reduce, Take, Var, evaluate, walk
from hdsl.expr.printer import ATOM, SUM, Named
from hdsl.expr.recursion import Recursion
from hdsl.ir.domains import Domain, Ordered

from .dialect import CALLED_BY, HELPERS, LOOP, RESERVED, StanPrinter, needs_loop

JOINT: dict[type[Domain], str] = {Ordered: "ordered"}


def _held_apart(roots: Sequence[Expr]) -> set[Expr]:
    """What must have a name in Stan: vectors that take a loop, and work that should be done only once."""
    nodes = walk(roots)
    looped: set[Expr] = set()
    for node in nodes:
        if isinstance(node, Apply) and (needs_loop(node) or not looped.isdisjoint(node.children)):
            looped.add(node)
    whole = {*roots, *(node.source for node in nodes if isinstance(node, Reduce))}
    read = {*roots, *(child for node in nodes if node.vars for child in node.children)}
    loops = looped | {node for node in nodes if isinstance(node, Recursion)}
    in_loops = {child for node in loops for child in node.children if child.dim is None and child.vars}
    return (whole & looped) | {node for node in read if node.dim and not node.vars} | in_loops


class Variables:
    """`ints` are known values that Stan needs as ints. Every name starts with `prefix`."""

    def __init__(
        self, roots: Sequence[Expr], hints: Mapping[Expr, str], ints: Collection[Expr], dims: Sequence[Dim], prefix: str
    ) -> None:
        self.nodes, self.prefix = walk(roots), prefix
        self.layout = Layout(roots, hints, RESERVED, dims, _held_apart(roots).__contains__)
        self.names = {item: prefix + name for item, name in self.layout.names.items()}
        self.ints = {*ints, *(dim.count for dim in self.layout.dims)}
        reduced = dict.fromkeys(node.index for node in self.nodes if isinstance(node, Reduce) and node.index)
        self.groupings = {
            index: (self.new(f"{index.name}_order"), self.new(f"{index.name}_starts")) for index in reduced
        }
        self.whole = StanPrinter(self.names, self.ints, self.groupings)
        self.element = StanPrinter(self.names, self.ints, self.groupings, element=True)
        self._pending = set(self.layout.steps)

    def new(self, wanted: str) -> str:
        return self.prefix + self.layout.namer.new(wanted)

    def size(self, dim: Dim) -> str:
        return self.names[dim.count]

    def type_of(self, dim: Dim | None, bounds: str = "") -> str:
        return f"vector{bounds}[{self.size(dim)}]" if dim else f"real{bounds}"

    @property
    def helpers(self) -> list[str]:
        used = {node.function for node in self.nodes if isinstance(node, Apply | Operation)}
        used |= {f"{node.how}_by" for node in self.nodes if isinstance(node, Reduce) and node.index}
        used |= {helper for function in used for helper in CALLED_BY.get(function, ())}
        return [helper for helper in HELPERS if helper in used]

    @cached_property
    def inputs(self) -> list[tuple[str, str, Any]]:
        """The type, name and value of each item of the data block."""
        inputs: list[tuple[str, str, Any]] = [("int<lower=0>", self.size(dim), dim.size) for dim in self.layout.dims]
        listed = [node.index for node in self.nodes if isinstance(node, Take)]
        for index in dict.fromkeys(listed + [i for n in self.nodes if isinstance(n, Operation) for i in n.indices]):
            kind = self._array(index.dim, f"int<lower=1, upper={self.size(index.into)}>")
            inputs.append(
                (kind, self.names[index], (index.values % max(1, index.into.size) + 1).reshape(_shape(index.dim)))
            )
        for index, (order, starts) in self.groupings.items():
            inputs.append((self._array(index.dim, "int"), order, np.argsort(index.values, kind="stable") + 1))
            firsts = np.cumsum([1, *index.counts.values]).astype(int)
            inputs.append((f"array[{self.size(index.into)} + 1] int", starts, firsts))
        for matrix in self.layout.matrices:
            inputs += self._matrix(matrix)
        return inputs + [self._input(node) for node in self.layout.data]

    def _matrix(self, matrix: Matrix) -> list[tuple[str, str, Any]]:
        name, rows, values = self.names[matrix], self.size(matrix.dim), matrix.values
        if not matrix.is_sparse:
            return [(f"matrix[{rows}, {self.size(matrix.into)}]", name, values)]
        count = f"{name}_starts[{rows} + 1] - 1"
        return [
            (f"array[{rows} + 1] int", f"{name}_starts", values.indptr + 1),
            (f"array[{count}] int", f"{name}_columns", values.indices + 1),
            (f"vector[{count}]", name, values.data),
        ]

    def _input(self, node: Data) -> tuple[str, str, Any]:
        values = evaluate(node).reshape(_shape(node.dim))
        if node in self.ints:
            return self._array(node.dim, "int"), self.names[node], values.astype(int)
        return self.type_of(node.dim), self.names[node], values

    def _array(self, dim: Dim | None, element: str) -> str:
        return f"array[{self.size(dim)}] {element}" if dim else element

    def parameter(self, var: Var, ends: Sequence[Expr | None], joint: Domain | None) -> str:
        if joint and type(joint) in JOINT and var.dim:
            return f"{JOINT[type(joint)]}[{self.size(var.dim)}] {self.names[var]};"
        if any(map(needs_loop, walk(end for end in ends if end))):
            cause = f"Stan cannot bound each element of {self.layout.names[var]} by a condition on unknowns"
            raise UnsupportedError(cause)
        # Only data and parameters can be read here, so intermediate values are written out.
        visible = {item: name for item, name in self.names.items() if item not in self._pending}
        printer = StanPrinter(visible, self.ints, self.groupings)
        given = [(side, printer.code(end)) for side, end in zip(("lower", "upper"), ends, strict=True) if end]
        bounds = ", ".join(f"{side}={code.at_least(SUM)}" for side, code in given)
        return f"{self.type_of(var.dim, f'<{bounds}>' if bounds else '')} {self.names[var]};"

    def steps_of(self, exprs: Sequence[Expr]) -> list[Expr]:
        """The intermediate values that these read and that are not yet computed, each after those it reads."""
        return [node for node in walk(exprs) if node in self._pending]

    def compute(self, exprs: Sequence[Expr]) -> list[str]:
        """The lines that must come before these can be printed."""
        steps = self.steps_of(exprs)
        self._pending.difference_update(steps)
        return [line for step in steps for line in self._definition(step)]

    def _definition(self, step: Expr) -> list[str]:
        declared = f"{self.type_of(step.dim)} {self.names[step]}"
        if isinstance(step, Recursion):
            return [f"{declared};", *self._recursion(step)]
        inline = walk([step], lambda node: node is step or (isinstance(node, Apply) and node not in self.names))
        if not any(needs_loop(node) for node in inline if node is step or node not in self.names):
            return [f"{declared} = {self.whole.definition(step).text};"]
        return [
            f"{declared};",
            *self.each(step.dim, [f"{self.element.text(step)} = {self.element.definition(step).text};"]),
        ]

    def _recursion(self, node: Recursion) -> list[str]:
        series, name, size = node.series, self.names[node], self.size(node.series.dim)
        before = f"{self.names[series.earlier]}[{LOOP}]"
        offsets = ["", *(f"{number} * {size} + " for number in range(1, len(node.steps)))]
        inputs = dict(zip(node.inputs, node.children[len(offsets) :], strict=True))
        names: dict[Named, str] = {v: f"{name}[{at}{before}]" for v, at in zip(node.states, offsets, strict=True)}
        for var, child in inputs.items():
            names[var] = f"{self.names[child]}[{before}]" if child.dim else self.whole.code(child).at_least(ATOM)
        printer = StanPrinter(names, {var for var, child in inputs.items() if self.element.is_int(child)}, {})
        firsts, laters = (
            indented([f"{name}[{at}{LOOP}] = {text};" for at, text in zip(offsets, texts, strict=True)])
            for texts in (map(self.element.text, node.firsts), map(printer.text, node.steps))
        )
        body = [f"if ({before} == {LOOP}) {{", *firsts, "} else {", *laters, "}"]
        return [f"for ({LOOP} in {self.names[series.order]}) {{", *indented(body), "}"]

    def each(self, dim: Dim | None, body: list[str]) -> list[str]:
        return [f"for ({LOOP} in 1:{self.size(dim)}) {{", *indented(body), "}"] if dim else body


def indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _shape(dim: Dim | None) -> tuple[int, ...]:
    return (dim.size,) if dim else ()

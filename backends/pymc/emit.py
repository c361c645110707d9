"""A program as Python source that builds a PyMC model, and the values that it takes.

The source is run, so it holds only this package's own words, numbers, and identifiers made by `Names`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hdsl.arrays import Array
from hdsl.codegen import Layout, fold_known, render
from hdsl.expr import Data, Dim, Expr, Index, walk
from hdsl.expr.functions import STIRLING_FROM
from hdsl.ir import Program, Quantity, Unknown

from .dialect import HELPERS, LITERAL_FUNCTIONS, RESERVED, PythonPrinter, is_literal
from .statements import Statement, model_statements, prediction_statements, sampled_as

PACKAGE = "hdsl.backends.pymc"
LINE_WIDTH = 110  # before the template indents it


@dataclass(frozen=True)
class Emitted:
    source: str  # defines build_model(data, coords)
    data: Mapping[str, Array]
    dims: Mapping[str, Dim]
    sampled: Mapping[str, str]  # for each unknown, the free variable of the model that stands for it
    predicted: Sequence[str]  # what build_model(..., predict=True) adds

    def build(self) -> Any:
        """Run the source, which imports PyMC, and return its model."""
        scope: dict[str, Any] = {}
        exec(compile(self.source, "model.py", "exec"), scope)
        return scope["build_model"](self.data, {name: range(dim.size) for name, dim in self.dims.items()})


def emit(program: Program, quantities: Sequence[Quantity] = (), predictions: Sequence[Unknown] = ()) -> Emitted:
    new = {unknown.name for unknown in predictions}
    declared = {unknown.name for unknown in (*program.unknowns, *predictions)}
    derived = [
        Statement("Deterministic", quantity.name, quantity.dim, value=quantity.expr)
        for quantity in quantities
        if quantity.reported and quantity.name not in declared
    ]
    fitted = [*model_statements(program), *(s for s in derived if s.exprs[0].vars.isdisjoint(new))]
    later = [statement for unknown in predictions for statement in prediction_statements(unknown)]
    later += [statement for statement in derived if not statement.exprs[0].vars.isdisjoint(new)]

    # PyMC would recompute known values at every step, so a program with factors, which is for speed, keeps none.
    roots = [expr for statement in (*fitted, *later) for expr in statement.exprs]
    folded = fold_known(roots, () if program.factors else LITERAL_FUNCTIONS)
    folded |= {node: node for node, value in folded.items() if value is not node and _is_readable_literal(node)}
    fitted, later = ([statement.map(folded.__getitem__) for statement in part] for part in (fitted, later))
    writer = _Writer([*fitted, *later], {folded[expr]: name for expr, name in program.names.items() if expr in folded})

    body, prediction = writer.lines(fitted), writer.lines(later)
    data_lines = [writer.data_line(name, dim, values) for name, (dim, values) in writer.data.items()]
    source = render(
        PACKAGE,
        "model.py.jinja",
        data=data_lines,
        body=body,
        prediction=prediction,
        helpers=writer.printer.called.intersection(HELPERS),
        modules=[name for name in ("np", "pt", "pytensor") if _uses(name, [*data_lines, *body, *prediction])],
        checked=any(statement.checked for statement in fitted),
        stirling_from=STIRLING_FROM,
    )
    return Emitted(
        source,
        {name: values for name, (_, values) in writer.data.items()},
        {name: dim for dim, name in writer.dims.items()},
        {unknown.name: writer.names[sampled_as(unknown)[0]] for unknown in program.unknowns},
        [writer.titles[id(statement)] for statement in later if not statement.kind.endswith(".dist")],
    )


def _is_readable_literal(node: Expr) -> bool:
    return is_literal(node) and all(getattr(part, "function", "add") in LITERAL_FUNCTIONS for part in walk([node]))


def _uses(module: str, lines: Iterable[str]) -> bool:
    return any(f"{module}." in line for line in lines)


class _Writer:
    """Names everything, and prints each intermediate value just before the first statement that reads it."""

    def __init__(self, statements: Sequence[Statement], hints: dict[Expr, str]) -> None:
        # A derived quantity is recorded where its value is first computed, under the name that later lines use.
        self.recorded: dict[Expr, Statement] = {}
        for statement in statements:
            value = statement.value
            is_derived = statement.kind == "Deterministic" and statement.var is None
            if is_derived and value and value.children and value.vars and value.dim is statement.dim:
                self.recorded.setdefault(value, statement)
        hints = {node: name for node, name in hints.items() if node.vars or node.dim}
        hints |= {value: statement.name for value, statement in self.recorded.items()}
        roots = [expr for statement in statements for expr in statement.exprs]
        layout = Layout(roots, hints, RESERVED, [statement.dim for statement in statements])
        self.names, self.pending, fresh = layout.names, set(layout.steps), layout.namer.new

        # Dims and variables share one namespace. As is usual in PyMC, the dim gets a grouping's own name.
        freed = {index.name: self.names[index] for index in reversed(layout.indices)}
        self.names |= {index: fresh(f"{index.name}_idx") for index in layout.indices}
        self.dims = {dim: freed.pop(dim.name, "") or fresh(dim.name) for dim in layout.dims}
        self.titles = {id(statement): self.names[value] for value, statement in self.recorded.items()}
        for statement in statements:
            if id(statement) not in self.titles:
                self.titles[id(statement)] = self.names[statement.var] if statement.var else fresh(statement.name)

        known: list[Data | Index] = [*(node for node in walk(roots) if isinstance(node, Data)), *layout.indices]
        self.data: dict[str, tuple[Dim | None, Array]] = {
            self.names[item]: (item.dim, np.asarray(item.values)) for item in known
        }
        for matrix in layout.matrices:
            self.data |= {self.names[matrix] + end: (None, part.ravel()) for end, part in matrix.arrays.items()}
        self.printer = PythonPrinter(self.names, self.dims)

    def data_line(self, name: str, dim: Dim | None, values: Array) -> str:
        if np.isnan(values).any():  # pm.Data refuses NaN, which a guarded expression may hold
            return f'{name} = pytensor.shared(data["{name}"], name="{name}")'
        return _call(f"{name} = pm.Data", [f'"{name}"', f'data["{name}"]', *self._dims(dim)])

    def lines(self, statements: Iterable[Statement]) -> list[str]:
        return [line for statement in statements for line in self._lines(statement)]

    def _lines(self, statement: Statement) -> Iterator[str]:
        for node in walk(statement.exprs):
            if node in self.pending:
                self.pending.remove(node)
                name, text = self.names[node], self.printer.definition(node).text
                if node in self.recorded:
                    yield _call(f"{name} = pm.Deterministic", [f'"{name}"', text, *self._dims(node.dim)])
                else:
                    yield f"{name} = {text}"
        if statement.value is None or self.recorded.get(statement.value) is not statement:
            yield self._statement(statement)

    def _statement(self, statement: Statement) -> str:
        title = self.titles[id(statement)]
        arguments = [] if statement.kind.endswith(".dist") else [f'"{title}"']
        if statement.value:
            arguments.append(self._tensor(statement.value, statement.dim))
        arguments += [f"{key}={self.printer.text(value)}" for key, value in statement.arguments.items()]
        target = f"{title} = " if statement.var else ""
        return _call(f"{target}pm.{statement.kind}", [*arguments, *statement.options, *self._dims(statement.dim)])

    def _tensor(self, value: Expr, dim: Dim | None) -> str:
        text = self.printer.text(value)
        if dim and value.dim is None:
            return f'pt.full({self.printer.length(dim).text}, {text}, dtype="float64")'
        return f'pt.constant({text}, dtype="float64")' if is_literal(value) else text

    def _dims(self, dim: Dim | None) -> list[str]:
        return [f'dims="{self.dims[dim]}"'] if dim else []


def _call(head: str, arguments: Sequence[str]) -> str:
    line = f"{head}({', '.join(arguments)})"
    return line if len(line) <= LINE_WIDTH else f"{head}(\n{''.join(f'    {part},\n' for part in arguments)})"

"""Write a program as Stan source and data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from hdsl.codegen import fold_known, render
from hdsl.expr import Const, Data, Expr, Var, evaluate, sum_of, walk
from hdsl.expr.functions import STIRLING_FROM
from hdsl.ir import Program, Quantity, Unknown

from .predictions import prediction_lines
from .statements import Increment, Tilde, model_statements, stabilised
from .variables import Variables

LINE_WIDTH = 100


@dataclass(frozen=True)
class StanProgram:
    source: str
    data: Mapping[str, Any]  # ready for JSON
    names: Mapping[str, str]  # Stan's name for each unknown and quantity
    meanings: Mapping[str, str]  # the spec's name for each of Stan's that has one


def emit(
    program: Program, quantities: Sequence[Quantity] = (), predictions: Sequence[Unknown] = (), prefix: str = ""
) -> StanProgram:
    """A `prefix` on every name keeps it apart from the macros of whatever C++ headers CmdStan meets."""
    statements = model_statements(program)
    unknowns = [*program.unknowns, *predictions]
    own = {unknown.name for unknown in unknowns}
    derived = [quantity for quantity in quantities if quantity.reported and quantity.name not in own]
    hints = {**program.names, **{quantity.expr: quantity.name for quantity in reversed(derived)}}
    ends = [unknown.law.ends() for unknown in program.unknowns]
    others = [end for pair in ends for end in pair if end] + [expr for new in predictions for expr in new.law.exprs]
    others += [quantity.expr for quantity in derived]
    stable = dict(zip([*others, *hints], stabilised([*others, *hints]), strict=True))
    ints = [expr for statement in statements for expr in statement.ints]
    ready = _with_data([*(e for statement in statements for e in statement.exprs), *stable.values()], ints, hints)

    def prepared(expr: Expr) -> Expr:
        return ready[stable[expr]]

    statements = [statement.map(ready.__getitem__) for statement in statements]
    roots = [*(u.var for u in unknowns), *(e for s in statements for e in s.exprs), *map(prepared, others)]
    variables = Variables(
        roots,
        {prepared(expr): name for expr, name in hints.items()},
        [ready[expr] for expr in ints if not isinstance(ready[expr], Const)],
        [quantity.dim for quantity in derived if quantity.dim],
        prefix,
    )
    blocks = _Blocks(variables)
    blocks.add("transformed data", variables.compute([step for step in variables.layout.steps if not step.vars]))
    for unknown, pair in zip(program.unknowns, ends, strict=True):
        bounds = [end and prepared(end) for end in pair]
        blocks.add("parameters", [variables.parameter(unknown.var, bounds, unknown.joint)])
    in_model = set(walk(expr for statement in statements for expr in statement.exprs))
    later = [prepared(e) for e in (*(q.expr for q in derived), *(e for new in predictions for e in new.law.exprs))]
    blocks.add("transformed parameters", variables.compute([s for s in variables.steps_of(later) if s in in_model]))
    for statement in statements:
        blocks.state(statement)
    for new in predictions:
        blocks.add("generated quantities", prediction_lines(Unknown(new.var, new.law.map(prepared)), variables))
    names = {unknown.name: variables.names[unknown.var] for unknown in unknowns}
    for quantity in derived:
        expr = prepared(quantity.expr)
        names[quantity.name] = blocks.report(quantity, expr, named=hints[quantity.expr] == quantity.name)
    meanings = {variables.names[node]: node.name for node in variables.nodes if isinstance(node, Data | Var)}
    data = {name: np.asarray(value).tolist() for _, name, value in variables.inputs}
    return StanProgram(blocks.source(), data, names, meanings)


def _with_data(roots: list[Expr], ints: list[Expr], hints: Mapping[Expr, str]) -> dict[Expr, Expr]:
    """Each root, with the known parts that Stan should not compute made into data."""
    ready = fold_known(roots)
    for expr in ints:
        if ready[expr].children:
            name = hints.get(expr) or next((node.name for node in walk([expr]) if isinstance(node, Data)), "trials")
            ready[expr] = Data(name, evaluate(expr), expr.dim)
    for expr, folded in ready.items():
        if isinstance(folded, Data) and expr.children and expr in hints:
            folded.name = hints[expr]  # made just now, so nothing else holds it
    return ready


class _Blocks:
    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        order = ("transformed data", "parameters", "transformed parameters", "model", "generated quantities")
        self.lines = {"data": [f"{kind} {name};" for kind, name, _ in variables.inputs]}
        self.lines.update((name, []) for name in order)

    def add(self, block: str, lines: list[str]) -> None:
        self.lines[block] += lines

    def state(self, statement: Tilde | Increment) -> None:
        self.add("model", self.variables.compute(statement.exprs))
        self.add("model", [self._tilde(statement)] if isinstance(statement, Tilde) else self._increment(statement))

    def _tilde(self, tilde: Tilde) -> str:
        variables, native = self.variables, tilde.native
        text = variables.whole.text
        left, *args = (
            variables.names[expr] if expr in tilde.ints and expr in variables.ints else text(expr)
            for expr in (tilde.left, *native.args)
        )
        if native.slopes:
            assert tilde.left.dim
            matrix, columns = variables.new("X"), [text(column) for _, column in native.slopes]
            joined = reduce("append_col({}, {})".format, columns) if columns[1:] else f"to_matrix({columns[0]})"
            shape = f"{variables.size(tilde.left.dim)}, {len(columns)}"
            self.add("transformed data", [f"matrix[{shape}] {matrix} = {joined};"])
            args = [matrix, args[0], f"[{', '.join(text(slope) for slope, _ in native.slopes)}]'", *args[1:]]
        return f"{left} ~ {native.name}({', '.join(args)});"

    def _increment(self, increment: Increment) -> list[str]:
        """As many terms to a line as fit."""
        text, lines = self.variables.whole.text, [[increment.exprs[0]]]
        for term in increment.exprs[1:]:
            if len(text(sum_of([*lines[-1], term]))) > LINE_WIDTH:
                lines.append([])
            lines[-1].append(term)
        return [f"target += {text(sum_of(terms))};" for terms in lines]

    def report(self, quantity: Quantity, expr: Expr, named: bool) -> str:
        """Make the quantity an output, and give its name there."""
        variables = self.variables
        self.add("generated quantities", variables.compute([expr]))
        if named and expr.vars and expr.children and expr.dim is quantity.dim:
            return variables.names[expr]
        name, value = variables.new(quantity.name), variables.whole.text(expr)
        if quantity.dim and not expr.dim:
            value = f"rep_vector({value}, {variables.size(quantity.dim)})"
        self.add("generated quantities", [f"{variables.type_of(quantity.dim)} {name} = {value};"])
        return name

    def source(self) -> str:
        blocks = {name: lines for name, lines in self.lines.items() if lines}
        helpers = self.variables.helpers
        return render(__package__, "model.stan.jinja", helpers=helpers, blocks=blocks, stirling_from=STIRLING_FROM)

"""Bind a spec in order to draw its responses: for new rows after a fit, or for a table simulated from the prior."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Bools, Ints
from hdsl.binding import aggregates, observed
from hdsl.binding.aggregates import Frozen
from hdsl.binding.scope import Scope
from hdsl.binding.unknowns import Unknowns
from hdsl.distributions import Law
from hdsl.expr import Data, Dim, Expr, Index, Var, call, evaluate, range_of, take, total
from hdsl.ir import Response, suffixed
from hdsl.semantics import Stochastic
from hdsl.semantics.expressions import is_aggregate
from hdsl.syntax import tree


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of a response that other lines read and that have to be drawn. `var` has a spare element at its end."""

    var: Var
    positions: Ints  # in the response
    column: Expr  # the response, with these cells filled from `var`


class Forward(Unknowns):
    """A response's missing cells are variables wherever a line reads them, through `lag` too.

    With no `fitted` model, all of its cells are. With one, an aggregate of unknowns is over that model's levels.
    """

    def __init__(self, scope: Scope, frozen: Mapping[str, Frozen], fitted: Unknowns | None = None) -> None:
        super().__init__(scope, frozen)
        self.fitted = fitted
        self.cells: dict[str, Cells] = {}
        self.carried: dict[Var, tuple[Expr, Dim | None]] = {}  # variables that stand for values of the fitted model

    def response(self, name: str, needed: Bools | None = None, unread: Collection[str] = ()) -> Response:
        """An observed line, with no terms. Only the `needed` elements must have their predictors.

        The arguments that are `unread` need none, and stand at 1 in the law.
        """
        line = self.scope.observed[name]
        args = {key: tree.Number(a.span, "1") if key in unread else a for key, a in line.distribution.args.items()}
        line = replace(line, distribution=replace(line.distribution, args=args))
        value, dim = observed.column_of(self, line)
        with self.working_on(tree.Name(line.target.span, f"the line for {name}")):
            law = observed.law_of(self, line, dim, np.zeros(dim.size, bool) if needed is None else needed)
        return Response(name, dim, value, law, line.target.link.inverse, ())

    def lags(self, name: str) -> list[tree.Call]:
        parts = self.scope.reach(self.scope.observed[name].right)
        return [part for part in parts if isinstance(part, tree.Call) and part.function.text == "lag"]

    def completed(self, name: str) -> Expr | None:
        if name in self.scope.observed and name not in self.cells:
            line = self.scope.observed[name]
            value, dim = observed.column_of(self, line)
            drawn = np.isnan(evaluate(value)) | (self.fitted is None)
            own, family = Dim(f"{name}_cell", int(drawn.sum()) + 1), line.distribution.family
            var = Var(suffixed(name, "cells"), own, discrete=bool(family and family.discrete))
            slots = Index("cell", np.where(drawn, np.cumsum(drawn) - 1, own.size - 1), dim, own)
            recorded = Data(name, np.where(drawn, 0, evaluate(value)), dim)
            column = call("if_else", Data(f"{name}_is_drawn", drawn, dim), take(var, slots), recorded)
            self.cells[name] = Cells(var, np.flatnonzero(drawn), column)
        return self.cells[name].column if name in self.cells else None

    def _call(self, node: tree.Call, context: Dim | None) -> Expr:
        if self.fitted and is_aggregate(node):
            own, fitted_dim = self.grain(node), self.fitted.grain(node)
            if (value := self.fitted.as_recorded(node, fitted_dim)).vars:
                return self.spread(self._carry(value, fitted_dim, own), own, context, node)
        if node.function.text == "lag" and not self._recorded:
            names = (part.text for part in self.scope.reach(node.args[0]) if isinstance(part, tree.Name))
            frame = self.scope.frame_of(self.grain(node))
            if frame and not self.scope.observed.keys().isdisjoint(names):
                earlier = Index("earlier", aggregates.predecessors(self, node, frame), frame.rows, frame.rows)
                return self.spread(take(self.lower(node.args[0], frame.rows), earlier), frame.rows, context, node)
        return super()._call(node, context)

    def _summing_to_zero(self, line: Stochastic, dim: Dim, law: Law) -> Expr:
        if self.fitted is None:
            return super()._summing_to_zero(line, dim, law)
        # The fitted levels keep their values, and a new one is measured from the same centre.
        name = suffixed(line.target.name, "raw")
        raw = next(unknown.var for unknown in self.fitted.declared if unknown.name == name)
        assert raw.dim
        return self.declare(line, name, dim, law) - self._carry(total(raw, raw.dim) / raw.dim.count, None, None)

    def _carry(self, value: Expr, fitted_dim: Dim | None, dim: Dim | None) -> Var:
        var = Var(suffixed("fitted", str(len(self.carried))), dim, *range_of(value))
        self.carried[var] = value, fitted_dim
        return var

"""Statistics of the observed columns, as expressions that can be evaluated on replicated data too."""

from collections.abc import Mapping

import numpy as np

from hdsl.arrays import Bools
from hdsl.binding.lowering import Lowering
from hdsl.expr import Dim, Expr, Var
from hdsl.syntax import tree


class Statistics(Lowering):
    """Each observed column that a statistic names becomes a variable. All else means what it does in the fit."""

    judges_labels = True

    def __init__(self, fitted: Lowering, columns: Mapping[str, tuple[Var, Bools]]) -> None:
        """`columns` has each response's variable, and the elements of it that count."""
        super().__init__(fitted.scope, {})
        self.fitted, self.levels, self.columns = fitted, fitted.levels, columns
        self.designs = fitted.designs

    def counted(self, source: Expr, grain: Dim) -> Bools:
        found = super().counted(source, grain).copy()
        for var, scored in self.columns.values():
            if var.name in source.vars and var.dim is grain:
                found &= scored
            elif var.name in source.vars and var.dim and (keys := self.levels.keys(grain)):
                levels = self.levels.index(keys, var.dim, grain).values[scored]
                found &= np.bincount(levels[levels >= 0], minlength=grain.size) > 0
        return found

    def _name_grain(self, name: tree.Name) -> Dim | None:
        return self.columns[name.text][0].dim if name.text in self.columns else self.fitted.grain(name)

    def _name(self, name: tree.Name, context: Dim | None) -> Expr:
        if name.text in self.columns:
            var = self.columns[name.text][0]
            return self.spread(var, var.dim, context, name)
        return self.fitted.lower(name, context)

    def _call(self, node: tree.Call, context: Dim | None) -> Expr:
        return self.fitted.lower(node, context) if node.function.text == "lag" else super()._call(node, context)

"""Statistics of the observed columns, as expressions that can be evaluated on replicated data too."""

from collections.abc import Mapping

import numpy as np

from hdsl.arrays import Ints
from hdsl.binding.lowering import Lowering
from hdsl.expr import Dim, Expr, Index, Take, Var, take, transform
from hdsl.syntax import tree


class Statistics(Lowering):
    """Each observed column that a statistic names becomes a variable. All else means what it does in the fit."""

    judges_labels = reads_model = True

    def __init__(self, fitted: Lowering, columns: Mapping[str, tuple[Var, Ints]]) -> None:
        """`columns` has each response's variable, and how many times each of its elements counts."""
        super().__init__(fitted.scope, {})
        self.fitted, self.levels, self.columns = fitted, fitted.levels, columns
        self.designs = fitted.designs

    def counted(self, source: Expr, grain: Dim) -> Ints:
        found = super().counted(source, grain)
        for var, copies in self.columns.values():
            scored, is_weighted = copies > 0, copies.max() > 1
            if var.dim is grain and (var.name in source.vars or (is_weighted and not source.vars)):
                found = np.where(found == 1, copies, found * scored)
            elif var.name in source.vars and var.dim and (keys := self.levels.keys(grain)):
                levels = self.levels.index(keys, var.dim, grain).values[scored]
                found *= np.bincount(levels[levels >= 0], minlength=grain.size) > 0
        return found

    def by_copy(self, expr: Expr) -> Expr:
        """With each response read as one value for each copy of each element, laid out element by element."""
        counts = {var: copies for var, copies in self.columns.values() if copies.max() > 1}

        def spread(node: Expr) -> Expr:
            if not (isinstance(node, Take) and isinstance(var := node.source, Var) and var in counts):
                return node
            rows, copies = node.index.values, counts[var]
            starts, whole = np.cumsum(copies) - copies, dims[var]
            turn = np.arange(rows.size) - np.searchsorted(rows, rows) if node.index.name == "present" else 0
            slots = (starts[rows] + np.clip(turn, 0, np.maximum(copies[rows] - 1, 0))).clip(0, whole.size - 1)
            return take(Var(var.name, whole), Index("copy", slots, node.dim, whole))

        dims = {var: Dim("copy", int(copies.sum())) for var, copies in counts.items()}
        return transform([expr], spread)[0]

    def _name_grain(self, name: tree.Name) -> Dim | None:
        return self.columns[name.text][0].dim if name.text in self.columns else self.fitted.grain(name)

    def _name(self, name: tree.Name, context: Dim | None) -> Expr:
        if name.text in self.columns:
            var = self.columns[name.text][0]
            return self.spread(var, var.dim, context, name)
        return self.fitted.lower(name, context)

    def _call(self, node: tree.Call, context: Dim | None) -> Expr:
        return self.fitted.lower(node, context) if node.function.text == "lag" else super()._call(node, context)

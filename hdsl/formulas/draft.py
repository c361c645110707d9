"""A formula's table while its spec is written: what the columns hold, and which names are free."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding import load_tables, text
from hdsl.binding.designs import Design
from hdsl.binding.lowering import Lowering
from hdsl.binding.scope import Scope
from hdsl.errors import DataError, SpecError, did_you_mean, printable, raise_together, some_of
from hdsl.semantics import Definition, Spec, Target, check_expression
from hdsl.semantics.formulas import Formula, expand, inner
from hdsl.semantics.links import IDENTITY
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree, unparse
from hdsl.tables import Labels, ReadOptions, TableSource


class Draft:
    """Its errors point into the formula, since there is no spec yet."""

    def __init__(
        self, formula: tree.ModelFormula, reads: Sequence[tree.Node], table: TableSource, options: ReadOptions
    ):
        """`reads` has all that the formula reads, in the spec's own words."""
        self.source = formula.span.source
        listed = tree.ListOf(formula.span, tuple(reads))
        self._spec = Spec(self.source, (tree.DefinitionLine(formula.span, listed, listed),), {}, {})
        (self.table,) = load_tables(self._spec, Path(), table, {}, {}, options).kept
        self._start()
        self.taken = set(self.table.header)
        absent = (name for name in names_in(listed) if not self.frame.column(name.text) and name.text != "pi")
        raise_together(map(self.no_column, absent))

    def _start(self) -> None:
        self.lowering = Lowering(Scope(self._spec, [self.table], {}), {})
        self.lowering.judges_labels = True
        (self.frame,) = self.lowering.scope.frames

    def no_column(self, name: tree.Name) -> SpecError:
        fix = did_you_mean(name.text, self.table.header, f"the columns are {some_of(self.table.header, 12)}")
        return SpecError(f"{self.table.name} has no column '{name.text}'", name.span, fix)

    def as_headed(self, root: tree.Node) -> tree.Node:
        """With each column spelled as its header is, and R's pi as pi()."""

        def headed(node: tree.Node) -> tree.Node:
            if not isinstance(node, tree.Name):
                return node
            return (
                tree.Name(node.span, header)
                if (header := self.frame.column(node.text))
                else tree.Call(node.span, node, ())
            )

        return tree.mapped(root, headed)

    def fresh(self, *choices: str) -> str:
        """The first of these names that nothing else has, or else the last with a number."""
        names = [re.sub(r"\W+", "_", choice).strip("_") for choice in choices]
        names += [f"{names[-1]}_{number}" for number in range(2, len(self.taken) + 3)]
        self.taken.add(name := next(name for name in names if name not in self.taken))
        return name

    def formula(self, node: tree.Node) -> Formula:
        found = expand(node, self.table.header)
        self.check([inner(variable) for variable in found.variables])
        return found

    def check(self, nodes: Sequence[tree.Node]) -> None:
        raise_together(error for node in nodes for error in check_expression(node))

    def drop_incomplete(self, nodes: Sequence[tree.Node]) -> tuple[list[tree.Name], int]:
        """Leave out the rows that lack a column of these. Returns those columns, and the number of rows."""
        gaps = {name: self.table.is_missing(name.text) for node in nodes for name in names_in(node)}
        gaps = {name: missing for name, missing in gaps.items() if missing.any()}
        if not gaps:
            return [], 0
        if (lacking := np.any(list(gaps.values()), axis=0)).all():
            worst = max(gaps, key=lambda name: gaps[name].sum())
            cause = f"no row is complete: {worst.text} is missing in {gaps[worst].sum():,} of {self.table.size:,}"
            raise SpecError(cause, worst.span, "leave it out of the formula")
        self.table = self.table.keep(np.flatnonzero(~lacking))
        self._start()
        return list(gaps), int(lacking.sum())

    def values(self, node: tree.Node) -> Floats:
        found = text.known_values(self.lowering, node, self.frame)
        text.require_defined(self.lowering, node, found, self.frame.rows)
        return found

    def labels(self, node: tree.Node) -> Labels:
        found = self.lowering.labels(node, self.frame)
        assert found
        return found

    def design(self, name: str, node: tree.Node, formula: Formula) -> Design:
        line = Definition(Target(name, (), IDENTITY, node.span), tree.ListOf(node.span, formula.variables), formula)
        lowering = Lowering(Scope(Spec(self.source, self._spec.lines, {}, {name: line}), [self.table], {}), {})
        lowering.judges_labels = True
        design = lowering.design(tree.Name(node.span, name))
        assert design
        return design

    def text(self, node: tree.Node, *, bracketed: bool = False) -> str:
        """A node as the spec has it. A header or a label must stay one, whatever it holds."""
        for part in node.descendants():
            if isinstance(part, tree.Name | tree.String):
                ends_early = "`" in part.text if isinstance(part, tree.Name) else "\\" in part.text and "'" in part.text
                if ends_early or printable(part.text) != part.text:
                    raise DataError(f"a spec cannot spell {part.text!r}", self.table.name, "rename it in the table")
        return f"({unparse(node)})" if bracketed and isinstance(node, tree.Operation) else unparse(node)

"""Bind a whole spec, reporting the problems of all its lines together."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from hdsl.arrays import Ints
from hdsl.binding import categories, codings, readback, text
from hdsl.binding.base import Frozen, Replacement
from hdsl.binding.forward import Forward
from hdsl.binding.laws import require_present
from hdsl.binding.levels import Levels
from hdsl.binding.observed import Counts, bind_observed
from hdsl.binding.scope import Scope
from hdsl.binding.sources import Tables
from hdsl.binding.statistics import Statistics
from hdsl.binding.unknowns import Unknowns
from hdsl.errors import HdslError, SpecError, raise_together
from hdsl.expr import Data, Dim, Expr, Index, Take, Var, evaluate, take, transform, walk
from hdsl.ir import BoundModel, Factor, Program, Quantity, Response
from hdsl.semantics import Spec, check_expression
from hdsl.structures import Effect, Site
from hdsl.syntax import parse_question, tree
from hdsl.syntax.unparse import spelled
from hdsl.tables import Table

MAX_PROBLEMS = 50


@dataclass(frozen=True, eq=False)
class Binding:
    """A bound model, and the ways to bind more to the same data: an expression, a statistic, a grouping or new rows."""

    spec: Spec
    tables: Tables
    constants: Mapping[str, float]
    model: BoundModel
    scope: Scope  # what each name means
    levels: Levels
    frozen: Mapping[str, Frozen]
    imputed: Mapping[str, tuple[Expr, Dim]]  # the missing cells of modelled predictors
    _lowering: Unknowns
    places: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as in `Scope`, for `forward`

    @property
    def structures(self) -> Mapping[str, tuple[Site, Effect]]:
        """Each effect that has one, by name."""
        return self._lowering.structures

    def grain(self, node: tree.Node) -> Dim | None:
        return self._lowering.grain(node)

    def is_own_lag(self, lag: tree.Call) -> bool:
        """Whether what it reads is in turn made from it."""
        return self._lowering.states.loop_of(lag) is not None

    def expression(self, node: tree.Node) -> tuple[Expr, Dim | None]:
        """Any expression over the model's names, at its own grain."""
        self.scope.require_known(node, check_expression(node, question=True))
        dim = self.grain(node)
        expr = self._lowering.lower(node, dim)
        require_present(self._lowering, node, expr, dim, None)
        return expr, dim

    def levels_of(self, node: tree.Node) -> Dim | None:
        """If the expression is a label, the levels that it is one of."""
        return categories.levels_of(self._lowering, node)

    def recorded(self, node: tree.Node, dim: Dim) -> Expr:
        """An expression for each element of `dim`, in which a missing cell stays missing."""
        return self._lowering.as_recorded(node, dim)

    def statistic(self, node: tree.Node, columns: Mapping[str, tuple[Var, Ints]]) -> tuple[Expr, Dim | None]:
        """An expression in which each of these responses is a variable, whose elements count so many times.

        If any counts more than once, the variable has a value for each copy, and else one for each element.
        """
        lowering = Statistics(self._lowering, columns)
        dim = lowering.grain(node)
        return lowering.by_copy(lowering.lower(node, dim)), dim

    def grouping(self, name: str) -> tree.Name:
        """A grouping that a caller names, as a key for `levels`."""
        key = parse_question(spelled(name))
        assert isinstance(key, tree.Name)
        self.scope.require_known(key)
        return key

    def factor_levels(self, column: str) -> tuple[str, ...] | None:
        """If a formula codes this column or definition as a factor, its levels, with the reference first."""
        for design in self._lowering.designs.values():
            for coding in design.codings.values():
                if isinstance(coding, codings.Factor) and codings.written(coding.node).casefold() == column.casefold():
                    return tuple(dict.fromkeys([coding.levels[coding.reference], *coding.levels]))
        return None

    def forward(self, tables: Sequence[Table] | None = None) -> Forward:
        """The spec bound again in order to draw its responses, to the fitted tables or to longer ones."""
        scope = Scope(self.spec, tables or self.tables.kept, self.constants, self.tables.relations)
        scope.places = self.places
        return Forward(scope, self.frozen, self._lowering)


def bind(
    spec: Spec,
    tables: Tables,
    constants: Mapping[str, float],
    frozen: Mapping[str, Frozen] | None = None,
    replaced: Mapping[str, Replacement] | None = None,
) -> Binding:
    """`frozen` holds the aggregates of an earlier binding, which are then looked up and not recomputed."""
    scope = Scope(spec, tables.kept, constants, tables.relations)
    spec = scope.spec
    raise_together(islice(scope.problems(), MAX_PROBLEMS))
    lowering = Unknowns(scope, frozen or {})
    lowering.replaced = replaced or {}
    errors: list[HdslError] = []
    responses: list[Response] = []
    counts: dict[str, Counts] = {}
    quantities: list[Quantity] = []
    for name, line in scope.unknowns.items():
        with _collected(errors, spec):
            value, dim = lowering.unknown(node := tree.Name(line.target.span, name))
            levels = categories.levels_of(lowering, node)
            quantities.append(Quantity(name, value, dim, "new" if line.new else "unknown", levels=levels))
    for name, line in scope.observed.items():
        with _collected(errors, spec):
            response, counts[name] = bind_observed(lowering, line)
            responses.append(response)
    for name, definition in spec.definitions.items():
        with _collected(errors, spec):
            node = tree.Name(definition.target.span, name)
            if definition.formula:
                lowering.design(node)
            elif definition.is_levels:
                lowering.grain(node)
            elif scope.reads_unknown(node):
                quantities += _derived(lowering, node)
            elif not text.is_text(lowering, node) and not scope.columns_in(node):
                lowering.lower(node, lowering.grain(node))
    raise_together(errors)
    if not any(count.observed for count in counts.values()):
        raise SpecError("no row has an observed value", spec.source.name, "check the response column's cells")
    for name, cells in lowering.imputed.items():
        quantities.append(Quantity(name, *cells, "unknown", False, categories.response_levels(lowering, name)))
    observations = tuple(part for response in responses for part, _ in response.parts)
    program = Program(tuple(lowering.declared), observations, tuple(lowering.factors), lowering.names)
    lines = tuple(readback.describe(lowering, tables, counts, [q for q in quantities if q.name not in counts]))
    model = BoundModel(_without_gaps(program), tuple(quantities), tuple(responses), tuple(lowering.predictions), lines)
    return Binding(spec, tables, constants, model, scope, lowering.levels, lowering.frozen, lowering.imputed, lowering)


@contextmanager
def _collected(errors: list[HdslError], spec: Spec) -> Iterator[None]:
    try:
        yield
    except HdslError as error:
        errors.append(error)
    except RecursionError:
        fix = "build it from fewer layers of definitions"
        errors.append(SpecError("the definitions are nested too deeply", spec.source.name, fix))


def _derived(lowering: Unknowns, name: tree.Name) -> list[Quantity]:
    dim = lowering.grain(name)
    if dim and dim.is_rows and lowering.scope.open_groupings(name):
        return []  # it has a value for each row and level, so only a Categorical can read it
    value = lowering.lower(name, dim)
    asked_for = bool(lowering.scope.spec.definitions[name.text].target.keys)
    reported = asked_for or not (dim and dim.is_rows)
    if reported:
        require_present(lowering, name, value, dim, None)
    return (
        [Quantity(name.text, value, dim, "derived", reported, categories.levels_of(lowering, name))]
        if value.vars
        else []
    )


def _without_gaps(program: Program) -> Program:
    """Put a harmless value in each missing cell that no term needs, since engines refuse them even there."""
    exprs = [expr for s in program.statements if not isinstance(s, Factor) for expr in s.law.exprs]
    filled: dict[Expr, Expr] = {}
    for node in walk(exprs, lambda node: node.vars):
        if isinstance(node, Take) and node.index.values.min(initial=0) < 0:
            index = node.index
            filled[node] = take(node.source, Index(index.name, np.maximum(index.values, 0), index.dim, index.into))
        elif node.dim and not node.vars and not (finite := np.isfinite(values := evaluate(node))).all():
            stand_in = values[finite.argmax()] if finite.any() else 1.0
            filled[node] = Data(getattr(node, "name", "known"), np.where(finite, values, stand_in), node.dim)
    if not filled:
        return program
    mended = program.map(lambda expr: transform([expr], lambda node: filled.get(node, node))[0])
    return _without_gaps(mended)  # a node whose part was mended is a new node

"""Turn the spec's expressions into `Expr`s over a given grain: scalar, per level or per row."""

from collections.abc import Callable
from functools import cached_property, partial, reduce

import numpy as np

from hdsl.arrays import Floats
from hdsl.binding import aggregates, categories, dates, lags, ordering, products, subscripts, text
from hdsl.binding.base import BaseLowering
from hdsl.binding.designs import Design
from hdsl.binding.levels import Keys, Reader, VariesError
from hdsl.binding.scope import Frame
from hdsl.binding.states import States
from hdsl.distributions.categorical import is_numbered
from hdsl.errors import SpecError
from hdsl.expr import ZERO, Const, Data, Dim, Expr, Index, call, evaluate, fold, take
from hdsl.expr.functions import TESTS
from hdsl.semantics import Definition
from hdsl.semantics.expressions import DATE_PARTS, is_aggregate, is_lag, keys_of
from hdsl.semantics.links import NAMED_LINKS
from hdsl.syntax import tree
from hdsl.tables import Labels


def _rounded(x: Expr) -> Expr:
    """A half goes to the even neighbour, as in R and NumPy. The engines' own functions differ on that."""
    half_up = call("floor", x + 0.5)
    return half_up - call("eq", half_up - x, 0.5) * call("ne", half_up, 2 * call("floor", half_up / 2))


_SPELLED_OUT: dict[str, Callable[..., Expr]] = {
    "cloglog": NAMED_LINKS["cloglog"].forward,
    "inv_cloglog": NAMED_LINKS["cloglog"].inverse,
    "ceil": lambda x: -call("floor", -x),
    "round": _rounded,
    "pi": lambda: Const(np.pi),
}


def nearest_whole(values: Floats) -> Floats:
    """Values that are whole but for rounding, as 0.29 * 100 is, made exactly so. The others stay as they are."""
    with np.errstate(invalid="ignore"):
        whole = np.round(values) + 0.0
        return np.where(np.abs(values - whole) <= np.clip(1e-9 * np.abs(whole), 1e-12, 1e-5), whole, values)


class Lowering(BaseLowering):
    """Enough for `where`. Its subclass `Unknowns` also knows what the names of `~` lines stand for."""

    def unknown(self, name: tree.Name) -> tuple[Expr, Dim | None]:
        """The value of an unknown, over its own dim."""
        raise SpecError(f"'{name.text}' is an unknown", name.span, "use only columns and constants here")

    def is_new_row(self, frame: Frame, row: int) -> bool:
        """Whether it was appended to a fit's table."""
        return False

    def _labels(self, node: tree.Node, frame: Frame) -> Labels | None:
        with self.levels.pinning({}):
            return text.labels(self, node, frame)

    @cached_property
    def states(self) -> States:
        return States(self, self._steps)

    def _steps(self, lag: tree.Call, dim: Dim) -> lags.Steps:
        return lags.steps_of(self, lag, dim)

    @cached_property
    def designs(self) -> dict[str, Design]:
        return {}

    def design(self, node: tree.Node) -> Design | None:
        """The matrix that a node names, if it names one."""
        if not isinstance(node, tree.Name) or node.text not in self.scope.spec.formulas:
            return None
        if node.text not in self.designs:
            line = self.scope.spec.definitions[node.text]
            with self.working_on(name := tree.Name(line.target.span, node.text)):
                self.designs[node.text] = Design(self, name, self.scope.spec.formulas[node.text])
        return self.designs[node.text]

    def _columns(self, matrix: tree.Name) -> tuple[str, ...]:
        design = self.design(matrix)
        assert design
        return design.labels

    def _multiplied(self, node: tree.Operation) -> Design:
        if design := self.design(products.matrix_in(node.operands[0])[0]):
            return design
        fix = "define X = terms(a + b), and write X @ b, (X - mean(X)) @ b or scale(X) @ b"
        raise SpecError("the left of @ must be a matrix", node.operands[0].span, fix)

    def _grain_holding(self, keys: Keys) -> Dim:
        frame = self.scope.frame_of(self.rows_holding(keys))
        assert frame
        return self.levels.dim(frame.by) if frame.by else frame.rows

    def dim_of(self, keys: Keys) -> Dim | None:
        if not any(self.scope.is_row(key.text) for key in keys):
            return self.levels.dim(keys) if keys else None
        if len(keys) > 1:
            fix = "write [row] alone"
            fix += "; a definition for a Categorical needs no brackets" * any(map(self.levels.is_listed, keys))
            raise SpecError("row already picks out one row", keys[0].span, fix)
        for name, line in self.scope.observed.items():
            if self.owner in self.scope.ancestors([line]) and (holders := self.scope.holders(name)):
                return holders[0].rows
        return self.rows_holding(())

    def grain(self, node: tree.Node) -> Dim | None:
        if isinstance(node, tree.Name):
            if node.text not in self._grains:
                self._grains[node.text] = self._name_grain(node)
            return self._grains[node.text]
        if isinstance(node, tree.Subscript):
            if design := self.design(node.base):
                return design.grain
            keys = subscripts.groupings(self, node)
            is_by_row = subscripts.keeps_rows(self, node) or subscripts.chooses_by_row(self, node)
            found = self.grain(node.base) if is_by_row else self.dim_of(keys)
            indices = (self.grain(index) for index in node.indices if subscripts.is_computed(self, index))
            return reduce(partial(self._finer, node), indices, found)
        if isinstance(node, tree.Call) and is_aggregate(node):
            design = self.design(node.args[0]) if node.args else None
            return design.dim if design else self.dim_of(keys_of(node))
        if isinstance(node, tree.Operation) and node.operator == "matmul":
            return self._multiplied(node).grain
        if is_lag(node) and (own := self.states.grain(node)):
            return own
        grain = None
        for child in node.children:
            grain = self._finer(node, grain, self.grain(child))
        return grain

    def _name_grain(self, name: tree.Name) -> Dim | None:
        if name.text in self.scope.unknowns:
            return self.unknown(name)[1]
        if definition := self.scope.spec.definitions.get(name.text):
            if definition.is_levels or definition.formula:
                return self.levels.dim((name,))
            with self.working_on(name):
                return self.dim_of(definition.target.keys) or self.grain(definition.right)
        return self._grain_holding((name,))

    def _finer(self, node: tree.Node, a: Dim | None, b: Dim | None) -> Dim | None:
        if a is None or b is None or a is b:
            return a or b
        keys = self.levels.keys(a), self.levels.keys(b)
        if not all(keys):
            return b if keys[0] else a
        fine, coarse = (a, b) if a.size >= b.size else (b, a)
        if self.levels.nests(fine, coarse, node.span):
            return fine
        both = tuple(dict.fromkeys(keys[0] + keys[1]))
        if not (free := tuple(filter(self.levels.is_listed, both))):
            return self._grain_holding(both)
        rests = (self.dim_of(tuple(key for key in own if key not in free)) for own in keys)
        rest = self._finer(node, *rests)
        return rest if rest and rest.is_rows else self.levels.dim((*self.levels.keys(rest), *free))

    def lower(self, node: tree.Node, context: Dim | None) -> Expr:
        if pinned := self.levels.pinned:
            # What does not vary with a pinned grouping is shared by all of its levels.
            varies = (key.text for key in self.scope.open_groupings(node) if key not in self.levels.keys(context))
            if (kept := {name: pinned[name] for name in varies if name in pinned}) != pinned:
                with self.levels.pinning(kept):
                    return self.lower(node, context)
        key = (node, context, self._recorded, *pinned.items())
        if key not in self._done:
            try:
                self._done[key] = self._lower(node, context)
            except VariesError:
                # Its parts vary, but it may not: `Year > 1940` within a decade.
                grain = self.grain(node) if context and isinstance(node, tree.Operation | tree.Call) else None
                if (
                    grain is context
                    or not (frame := self.scope.frame_of(grain))
                    or (by_row := self.lower(node, grain)).vars
                ):
                    raise
                self._done[key] = self._carried(lambda f: evaluate(by_row) if f is frame else None, context, node)
        return self._done[key]

    def _lower(self, node: tree.Node, context: Dim | None) -> Expr:
        match node:
            case tree.Number():
                return Const(node.value)
            case tree.Name():
                return self._name(node, context)
            case tree.Subscript() if design := self.design(node.base):
                return products.column(design, node, context)
            case tree.Subscript():
                return subscripts.lower(self, node, context)
            case tree.Call():
                return self._call(node, context)
            case tree.Operation(operator="matmul") if by_level := subscripts.product_by_level(self, node):
                return self.lower(by_level, context)
            case tree.Operation(operator="matmul"):
                return products.product(self._multiplied(node), node, context)
            case tree.Operation() if by_code := categories.compared(self, node, context):
                return by_code
            case tree.Operation() if by_order := ordering.compared(self, node, context):
                return by_order
            case tree.Operation() if as_days := dates.compared(self, node):
                return self.lower(as_days, context)
            case tree.Operation(operator="eq" | "ne" | "in") if text.compares_text(self, node):
                return self._carried(partial(text.matches, self, node), context, node)
            case tree.Operation(operator="in", operands=(left, choices)):
                tests = [tree.Operation(node.span, "eq", (left, choice)) for choice in choices.children]
                found = (self.lower(test, context) for test in tests)
                return reduce(lambda a, b: self._apply("or", [a, b], node), found, next(found, ZERO))
            case tree.Operation():
                return self._apply(node.operator, [self.lower(operand, context) for operand in node.operands], node)
        kind = "text" if isinstance(node, tree.String) else "a list"
        fix = "compare text with ==, != or in; put a column's name in `backticks`, not quotes"
        raise SpecError(f"a number is needed here, not {kind}", node.span, fix)

    def _carried(self, read: Reader, context: Dim | None, node: tree.Node) -> Expr:
        return Data(_hint(node), self.levels.carry(read, context, node, self.owner), context)

    def _name(self, name: tree.Name, context: Dim | None) -> Expr:
        if name.text in self.scope.unknowns:
            return self.spread(*self.unknown(name), context, name)
        if not self._recorded and (completed := self.completed(name.text)):
            return self.spread(completed, completed.dim, context, name)
        if name.text in self.replaced:
            own = self.scope.holders(name.text)[0].rows if self.scope.is_column(name.text) else self.grain(name)
            return self.spread(Data(name.text, self.replaced[name.text].values, own), own, context, name)
        definition = self.scope.spec.definitions.get(name.text)
        if definition and definition.formula:
            fix = f"write {name.text} @ b, with a line such as b[{name.text}] ~ Normal(0, 1)"
            raise SpecError(f"'{name.text}' is a matrix, and a number is needed here", name.span, fix)
        if (levels := categories.response_levels(self, name.text)) and not is_numbered(levels):
            return self._carried(partial(categories.positions, self, name, levels), context, name)
        if definition and not definition.is_levels:
            return self._defined(name, definition, context)
        if definition and not self.scope.holders(name.text):
            return categories.own_codes(self, name, context)
        if not self._recorded:  # a column is one piece of data, however it is read
            return self.as_recorded(name, context)
        self._require_one_meaning(name)
        return self._carried(partial(self._numbers, name.text), context, name)

    def _require_one_meaning(self, name: tree.Name) -> None:
        """A column that a group-level table repeats must hold the same values there."""
        holders = self.scope.holders(name.text)
        for frame in holders if self.judges_labels and len(holders) > 1 else ():
            if frame.by and name not in frame.by:
                try:
                    self.levels.carry(partial(self._numbers, name.text), self.levels.dim(frame.by), name)
                except VariesError:
                    tables = " and ".join(holder.table.name for holder in holders)
                    cause = f"'{name.text}' is a column of {tables}, with different values"
                    raise SpecError(cause, name.span, "rename one of them") from None

    def _numbers(self, name: str, frame: Frame) -> Floats | None:
        if self.scope.is_row(name):
            return frame.table.row_numbers.astype(float)
        if ordering.response_order(self, name):
            return ordering.positions(self, tree.Name(self.scope.observed[name].target.span, name), frame)
        return frame.table.numbers(column) if (column := frame.column(name)) else None

    def _defined(self, name: tree.Name, definition: Definition, context: Dim | None) -> Expr:
        grain = self.grain(name)
        own = context if self.scope.frame_of(grain) and not definition.target.keys else grain
        if own is not context:
            return self.spread(self.lower(name, own), own, context, name)
        if number := tree.literal_number(definition.right):
            value: Expr = Data(name.text, self.scope.constants.get(name.text, number.value), None)
        else:
            with self.working_on(name):
                value = self.lower(definition.right, own)
        value = definition.target.link.inverse(value)
        if not value.vars and value.dim:
            line = self.scope.observed.get(name.text)
            is_count = line and line.distribution.family and line.distribution.family.discrete
            return Data(name.text, nearest_whole(evaluate(value)) if is_count else evaluate(value), value.dim)
        if value.children:
            self.names.setdefault(value, name.text)
        return value

    def spread(self, value: Expr, own: Dim | None, context: Dim | None, node: tree.Node) -> Expr:
        """A value over its own dim, looked up for each element of `context`."""
        if own is None or own is context:
            return value
        if keys := self.levels.keys(own):
            if context is None and not all(key.text in self.levels.pinned for key in keys):
                fix = f'pick one, as in {node.span.text}["{own.labels[0]}"], or give the left side a grouping'
                raise VariesError(f"'{node.span.text}' has one value for each {own.name}", node.span, fix)
            keys = tuple(tree.Name(node.span, key.text) for key in keys)
            return take(value, self.levels.index(keys, context, own, self.owner))
        rows = self.levels.carry(lambda f: np.arange(own.size) if f.rows is own else None, context, node, self.owner)
        return take(value, Index(own.name, rows, context, own))

    def _call(self, node: tree.Call, context: Dim | None) -> Expr:
        function = node.function.text
        if is_aggregate(node):
            if (own := self.grain(node)) is not context:
                return self.spread(self.lower(node, own), own, context, node)
            if node.args and (design := self.design(node.args[0])):
                return products.statistic(design, node)
            if function == "partial_sd":
                raise SpecError("partial_sd needs a matrix", node.span, "define X = terms(a + b), or write sd(x)")
            return aggregates.aggregate(self, node)
        if function == "scale":
            return self.lower(aggregates.scaled(node), context)
        if function == "lag":
            return self._lag(node, context)
        if function in DATE_PARTS:
            if isinstance(node.args[0], tree.String):
                return Const(dates.part_of_literal(node.args[0], function))
            return self._carried(partial(dates.part, self, node), context, node)
        if function == "ordered":
            if not ordering.is_response(self, node):
                fix = 'use it as a grouping, as in b[grade], or compare it, as in grade >= "fair"'
                raise SpecError("ordered(...) gives labels, and a number is needed here", node.span, fix)
            return self._carried(partial(ordering.positions, self, node), context, node)
        if function == "missing":
            return self._carried(partial(self._missing, node.args[0]), context, node)
        if function == "rank":
            if (own := self.grain(node)) is None:
                raise SpecError("rank() needs something with levels", node.span, "write rank(p) for a group effect p")
            return self.spread(call("rank", self.lower(node.args[0], own)), own, context, node)
        if function == "P":
            raise SpecError("P(...) must be the whole question", node.span, "ask for each probability separately")
        args = [self.lower(arg, context) for arg in node.args]
        return _SPELLED_OUT[function](*args) if function in _SPELLED_OUT else self._apply(function, args, node)

    def _lag(self, node: tree.Call, context: Dim | None) -> Expr:
        if not self._is_state(node) or (own := self.grain(node)) is None:
            return self._carried(partial(lags.of_columns, self, self.states.steps, node), context, node)
        if own is not context:
            return self.spread(self.lower(node, own), own, context, node)
        return fold(self.states.lower(node, own), _hint(node))

    def _is_state(self, lag: tree.Call) -> bool:
        return self.states.holds(lag)

    def _missing(self, node: tree.Node, frame: Frame) -> Floats | None:
        if isinstance(node, tree.Name) and self.scope.is_column(node.text):
            return frame.table.is_missing(column).astype(float) if (column := frame.column(node.text)) else None
        found = text.labels(self, node, frame)
        return None if found is None else (found.codes < 0).astype(float)

    def _apply(self, function: str, args: list[Expr], node: tree.Node) -> Expr:
        """Tests on data are settled here, where a missing cell gives a missing answer unless the rest decides it."""
        value = call(function, *args)
        if value.vars or (function not in TESTS and function != "if_else"):
            return value
        inputs = [evaluate(arg) for arg in (args[:1] if function == "if_else" else args)]
        unsure = np.isnan(inputs[0]) | np.isnan(inputs[-1])
        if function in ("and", "or"):
            decisive = [(part == 0) if function == "and" else (np.abs(part) > 0) for part in inputs]
            unsure = unsure & ~(decisive[0] | decisive[1])
        return Data(_hint(node), np.where(unsure, np.nan, evaluate(value)), value.dim)


def _hint(node: tree.Node) -> str:
    """A name for a piece of data in generated programs. It holds names only, never labels."""
    name = next((part.text for part in node.descendants() if isinstance(part, tree.Name)), "value")
    if isinstance(node, tree.Call):
        return f"{node.function.text}_{name}"
    return name if isinstance(node, tree.Name) else f"{name}_test"

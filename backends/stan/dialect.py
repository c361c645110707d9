"""How Stan spells hdsl's expressions."""

import math
from collections.abc import Collection, Mapping

from hdsl.expr import Apply, Const, Expr, Index, Operation, Product, Reduce, Take
from hdsl.expr.chains import ChainSum
from hdsl.expr.functions import TESTS
from hdsl.expr.incomplete import FORMULAE
from hdsl.expr.printer import ATOM, COMPARE, OR, UNARY, Code, Named, Printer
from hdsl.expr.triangular import TRIANGULAR

LARGEST_INT = 2**31 - 1
TERNARY = OR - 1
LOOP = "i"
# Defined in templates/functions.stan.jinja, each after those that it calls.
HELPERS = ("log_rising", "gamma_tail", "beta_tail", *FORMULAE, "sum_by", "min_by", "max_by", "chain_sum", *TRIANGULAR)
CALLED_BY = {"log_gamma_p": ["gamma_tail"], "log_gamma_q": ["gamma_tail"], "log_inc_beta": ["log_rising", "beta_tail"]}

_KEYWORDS = """
    array auto break cholesky_factor_corr cholesky_factor_cov column_stochastic_matrix complex complex_matrix
    complex_row_vector complex_vector continue corr_matrix cov_matrix data else export extern false fatal_error for
    functions generated if in int jacobian lower matrix model multiplier offset ordered parameters positive_ordered
    print profile quantities real reject repeat return row_stochastic_matrix row_vector simplex static struct
    sum_to_zero_matrix sum_to_zero_vector target then transformed true tuple typedef unit_vector until upper var
    vector void while
"""
_CPP_NAMES = "Eigen EOF INFINITY NAN NULL errno stan std stderr stdin stdout"
RESERVED = frozenset([*_KEYWORDS.split(), *_CPP_NAMES.split(), *HELPERS, LOOP])

_SCALAR_ONLY = frozenset({*TESTS, "if_else", "log_indicator", "log_normal_cdf", *FORMULAE})


def needs_loop(node: Expr) -> bool:
    """Whether Stan has no form of this node for whole vectors."""
    if not isinstance(node, Apply) or node.dim is None:
        return False
    return node.function in _SCALAR_ONLY or (node.function == "log_rising" and node.children[0].dim is not None)


def is_int(value: float) -> bool:
    return value.is_integer() and abs(value) <= LARGEST_INT


class StanPrinter(Printer):
    """Prints whole vectors, or with `element` the one element that a loop is at."""

    symbols: Mapping[str, str] = {"and": "&&", "or": "||", "not": "!"}
    functions: Mapping[str, str] = {
        "min": "fmin",
        "max": "fmax",
        "square": "square",
        "probit": "inv_Phi",
        "inv_probit": "Phi",
        "softplus": "log1p_exp",
        "log_add_exp": "log_sum_exp",
        "xlogy": "lmultiply",
        "log_normal_cdf": "std_normal_lcdf",
    }

    def __init__(
        self,
        names: Mapping[Named, str],
        ints: Collection[Expr],
        groupings: Mapping[Index, tuple[str, str]],
        element: bool = False,
    ) -> None:
        super().__init__(names)
        self.ints, self.groupings, self.element = ints, groupings, element

    def reference(self, expr: Expr) -> Code:
        name = self.names[expr]
        if expr.dim and self.element:
            return Code(f"{name}[{LOOP}]")
        return Code(f"to_vector({name})" if expr.dim and expr in self.ints else name)

    def number(self, value: float) -> Code:
        if math.isfinite(value):
            return super().number(value) if is_int(value) else Code(repr(value), UNARY if value < 0 else ATOM)
        return Code("positive_infinity()" if value > 0 else "negative_infinity()" if value < 0 else "not_a_number()")

    def take(self, node: Take) -> Code:
        at = f"[{LOOP}]" if self.element and node.dim else ""
        return Code(f"{self._whole().code(node.source).at_least(ATOM)}[{self.names[node.index]}{at}]")

    def product(self, node: Product) -> Code:
        matrix, name, source = node.matrix, self.names[node.matrix], self._whole().code(node.source)
        if not matrix.is_sparse:
            return self.infix("mul", Code(name), source)
        parts = (self.names[matrix.dim.count], self.names[matrix.into.count], name, f"{name}_columns", f"{name}_starts")
        return self.call("csr_matrix_times_vector", *map(Code, parts), source)

    def reduce(self, node: Reduce) -> Code:
        whole, source = self._whole(), node.source
        if node.index:
            return self.call(f"{node.how}_by", whole.code(source), *map(Code, self.groupings[node.index]))
        if node.how == "sum" and isinstance(source, Apply) and source not in self.names:
            product = {"mul": "dot_product", "square": "dot_self"}.get(source.function)
            if product and all(child.dim for child in source.children):
                return self.call(product, *map(whole.code, source.children))
        return self.call(node.how, whole.code(source))

    def operation(self, node: Operation) -> Code:
        if isinstance(node, ChainSum):
            whole, size = self._whole(), self.names[node.series.dim.count] if node.series.dim else "1"
            columns = [whole.text(c) if c.dim else f"rep_vector({whole.text(c)}, {size})" for c in node.children]
            labels, moves = (Code(f"{{{', '.join(part)}}}") for part in (columns[: node.count], columns[node.count :]))
            return self.call(node.function, labels, moves, Code(self.names[node.series]))
        return self.call(node.function, *map(self._whole().code, (*node.children, *(dim.count for dim in node.sizes))))

    def apply(self, node: Apply) -> Code:
        function, children = node.function, node.children
        if function in ("and", "or", "not"):
            return self.combine(function, *map(self._condition, children))
        if function in ("if_else", "log_indicator"):
            yes, no = (self.code(arg).at_least(OR) for arg in children[1:] or (Const(0), Const(-math.inf)))
            return Code(f"{self._condition(children[0]).at_least(OR)} ? {yes} : {no}", TERNARY)
        args = list(map(self.code, children))
        if function in ("add", "sub", "mul", "div") and all(map(self.is_int, children)):
            return self.infix(function, self._as_real(children[0]), args[1])  # ints would truncate or overflow
        vectors = [child.dim is not None and not self.element for child in children]
        dotted = {"mul": (".*", all(vectors)), "div": ("./", vectors[-1]), "pow": (".^", any(vectors))}
        symbol, needed = dotted.get(function, ("", False))
        return self.infix(function, args[0], args[1], symbol) if needed else self.combine(function, *args)

    def _whole(self) -> StanPrinter:
        return StanPrinter(self.names, self.ints, self.groupings)

    def _condition(self, node: Expr) -> Code:
        return self.code(node) if self.is_int(node) else Code(f"{self.code(node).at_least(COMPARE + 1)} != 0", COMPARE)

    def _as_real(self, node: Expr) -> Code:
        if isinstance(node, Const):
            return Code(repr(node.value), self.code(node).binding)
        return self.infix("mul", Code("1.0"), self.code(node))

    def is_int(self, node: Expr) -> bool:
        """Whether Stan takes the printed node for an int."""
        if isinstance(node, Const):
            return is_int(node.value)
        if node in self.names or not isinstance(node, Apply):
            return node in self.ints and (node.dim is None or self.element)
        if node.function in ("neg", "abs"):
            return self.is_int(node.children[0])
        return node.function in TESTS or (node.function == "if_else" and all(map(self.is_int, node.children[1:])))

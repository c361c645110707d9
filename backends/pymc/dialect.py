"""How PyMC spells expressions and distributions."""

import builtins
import keyword
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from hdsl.distributions import Law
from hdsl.errors import UnsupportedError
from hdsl.expr import Apply, Const, Data, Dim, Expr, Operation, Product, Reduce, Var, range_of, walk
from hdsl.expr.build import argument_of
from hdsl.expr.chains import ChainSum
from hdsl.expr.functions import COMPARISONS, STIRLING_FROM, TESTS
from hdsl.expr.printer import ATOM, UNARY, Code, Named, Printer
from hdsl.expr.recursion import Recursion
from hdsl.expr.triangular import TRIANGULAR, Triangular

# Functions that the template defines, for the programs that call them.
HELPERS = (
    "log_rising",
    "xlogy",
    "log_indicator",
    "log_normal_cdf",
    "inc_beta",
    "held",
    "sum_by",
    "min_by",
    "max_by",
    "recursion",
    "chain_sum",
    *TRIANGULAR,
)
RESERVED = frozenset(
    [
        *keyword.kwlist, *dir(builtins), *HELPERS,
        "np", "pm", "pt", "pytensor", "build_model", "model", "data", "coords", "predict", "chain", "draw",
        "OpFromGraph", "disconnected_type", "numba", "numba_funcify", "forward_backward", "ChainSum",
    ]
)  # fmt: skip
# What NumPy can compute from literals alone. PyTensor would compute it in single precision.
LITERAL_FUNCTIONS = frozenset({"add", "sub", "mul", "div", "neg", "square", "sqrt", "log", "exp"})

_SAME_NAME = (
    "abs", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tanh", "softplus", "floor",
    "lt", "le", "gt", "ge", "eq",
)  # fmt: skip
_FUNCTIONS = {
    **{name: f"pt.{name}" for name in _SAME_NAME},
    "ne": "pt.neq",
    "and": "pt.and_",
    "or": "pt.or_",
    "not": "pt.invert",
    "if_else": "pt.switch",
    "min": "pt.minimum",
    "max": "pt.maximum",
    "logit": "pm.math.logit",
    "inv_logit": "pm.math.invlogit",
    "probit": "pm.math.probit",
    "inv_probit": "pm.math.invprobit",
    "log_add_exp": "pt.logaddexp",
    "lgamma": "pt.gammaln",
    "gamma_p": "pt.gammainc",
    "gamma_q": "pt.gammaincc",
    "atan": "pt.arctan",
}


class PythonPrinter(Printer):
    symbols = MappingProxyType({"pow": "**"})
    functions = MappingProxyType(_FUNCTIONS)

    def __init__(self, names: Mapping[Named, str], dims: Mapping[Dim, str]) -> None:
        super().__init__(names)
        self.dims = dims
        self.called: set[str] = set()

    def length(self, dim: Dim) -> Code:
        return Code(f'model.dim_lengths["{self.dims[dim]}"]')

    def number(self, value: float) -> Code:
        if math.isfinite(value):
            return super().number(value)
        return Code("np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf", UNARY)

    def call(self, name: str, *args: Code) -> Code:
        self.called.add(name)
        return super().call(name, *args)

    def product(self, node: Product) -> Code:
        matrix, name, source = node.matrix, self.names[node.matrix], self.code(node.source)
        shape = f"pt.stack([{self.length(matrix.dim).text}, {self.length(matrix.into).text}])"
        if not matrix.is_sparse:  # the compiled log density takes all its data as vectors
            return self.call("pt.dot", Code(f"{name}.reshape({shape})"), source)
        sparse = f'pytensor.sparse.CSR({name}, {name}_columns, {name}_starts, {shape}.astype("int32"))'
        return Code(f"pytensor.sparse.structured_dot({sparse}, {source.at_least(ATOM)}[:, None])[:, 0]")

    def reduce(self, node: Reduce) -> Code:
        if node.index is None:
            return self.call(f"pt.{node.how}", self.code(node.source))
        index = Code(self.names[node.index])
        return self.call(f"{node.how}_by", self.code(node.source), index, self.length(node.index.into))

    def listed(self, exprs: Sequence[Expr]) -> Code:
        return Code(f"[{', '.join(self._double(expr).text for expr in exprs)}]")

    def operation(self, node: Operation) -> Code:
        if isinstance(node, Triangular):  # one matrix compiles much sooner than a stack of them
            side, is_stack = self.length(node.blocks.side).text, node.blocks.pairs.size > node.blocks.size**2
            shape = Code(f"({'-1, ' * is_stack}{side}, {side})")
            return self.call(node.function, *map(self.code, node.children), shape)
        indices = [Code(self.names[index]) for index in node.indices]
        if isinstance(node, Recursion):
            own = PythonPrinter({var: var.name for var in (*node.states, *node.inputs)}, self.dims)
            step = Code(f"lambda {', '.join(own.names.values())}: {own.listed(node.steps).text}")
            self.called |= own.called
            inputs = node.children[len(node.steps) :]
            return self.call(node.function, step, self.listed(node.firsts), self.listed(inputs), *indices)
        if isinstance(node, ChainSum):
            labels, moves = node.children[: node.count], node.children[node.count :]
            return self.call(node.function, self.listed(labels), self.listed(moves), *indices)
        return self.call(node.function, *map(self.code, node.children), *map(self.length, node.sizes))

    def apply(self, node: Apply) -> Code:
        function, args = node.function, node.children
        if function in TESTS:  # left as booleans, True + True would be True
            return _as_float(self._test(node))
        if function in ("sqrt", "log", "exp") and is_literal(node):
            return self.call(f"np.{function}", self.code(args[0]))
        if function in ("if_else", "log_indicator"):
            chosen = self.combine(function, self._condition(args[0]), *map(self.code, args[1:]))
            return _as_float(chosen) if function == "if_else" and all(map(is_literal, args[1:])) else chosen
        if function == "pow" and _may_be_integer(args[0]):  # integers refuse negative powers, and overflow
            return self.combine(function, _as_float(self.code(args[0])), self.code(args[1]))
        if function in ("log_rising", "xlogy", "gamma_p", "gamma_q", "inc_beta", "log_add_exp"):
            return self.combine(function, *map(self._double, args))
        return super().apply(node)

    def _test(self, node: Apply) -> Code:
        operand = self.code if node.function in COMPARISONS else self._condition
        return self.combine(node.function, *map(operand, node.children))

    def _condition(self, expr: Expr) -> Code:
        if isinstance(expr, Apply) and expr.function in TESTS and expr not in self.names:
            return self._test(expr)
        return self.combine("ne", self.code(expr), Code("0"))

    def _double(self, expr: Expr) -> Code:
        return self.call("np.float64", self.code(expr)) if isinstance(expr, Const) else self.code(expr)


def is_literal(expr: Expr) -> bool:
    return not expr.vars and not any(isinstance(node, Data) for node in walk([expr]))


def _may_be_integer(expr: Expr) -> bool:
    return any(isinstance(node, Var) and node.discrete for node in walk([expr], lambda node: node.vars))


def _as_float(code: Code) -> Code:
    return Code(f'{code.at_least(ATOM)}.astype("float64")')


@dataclass(frozen=True)
class Spelling:
    """A PyMC distribution, with its keyword arguments."""

    name: str
    arguments: Mapping[str, Expr]


_KEYWORDS = {
    "Normal": ("mu", "sigma"),
    "StudentT": ("nu", "mu", "sigma"),
    "Cauchy": ("alpha", "beta"),
    "Logistic": ("mu", "s"),
    "Laplace": ("mu", "b"),
    "HalfNormal": ("sigma",),
    "HalfCauchy": ("beta",),
    "HalfStudentT": ("nu", "sigma"),
    "LogNormal": ("mu", "sigma"),
    "Uniform": ("lower", "upper"),
    "Flat": (),
    "Gumbel": ("mu", "beta"),
    "Gamma": ("alpha", "beta"),
    "Exponential": ("lam",),
    "InvGamma": ("alpha", "beta"),
    "Weibull": ("alpha", "beta"),
    "Beta": ("alpha", "beta"),
    "Bernoulli": ("p",),
    "Binomial": ("n", "p"),
    "BetaBinomial": ("n", "alpha", "beta"),
    "Poisson": ("mu",),
    "NegBinomial": ("mu", "alpha"),
    "OrderedLogistic": ("eta", "cutpoints"),
}
_RENAMED = {"InvGamma": "InverseGamma", "NegBinomial": "NegativeBinomial"}
# PyMC subtracts log-gammas of these arguments, which leaves only noise once they are huge.
_SUBTRACTED = {
    "StudentT": ("nu",),
    "HalfStudentT": ("nu",),
    "BetaBinomial": ("alpha", "beta"),
    "NegativeBinomial": ("alpha",),
}


def base_spelling(law: Law) -> Spelling:
    """The law before truncation and zero inflation."""
    if (family := law.family.name) not in _KEYWORDS:
        raise UnsupportedError(f"PyMC cannot draw from {family}")
    return Spelling(_RENAMED.get(family, family), dict(zip(_KEYWORDS[family], law.args, strict=False)))


def bounds(law: Law) -> dict[str, Expr]:
    return {side: end for side, end in (("lower", law.lower), ("upper", law.upper)) if end}


def spelling(law: Law) -> Spelling | None:
    """PyMC's own name for the whole law, if it has one whose log density is exact and stable."""
    if law.family.name not in _KEYWORDS or len(law.args) > 3:  # cut points by a grouping
        return None
    base = base_spelling(law)
    name, arguments = base.name, dict(base.arguments)
    if any(range_of(arguments[key]).high > STIRLING_FROM for key in _SUBTRACTED.get(name, ())):
        return None
    if name == "Logistic":  # PyMC takes exp(-z), which overflows
        return None
    if (p := arguments.get("p")) and (
        argument_of("inv_probit", p) or argument_of("neg", p) or (law.zero_inflated and argument_of("inv_logit", p))
    ):
        return None  # 1 - p would round to 0
    if law.truncated:
        # Between two bounds, PyMC's constant or its gradient fails far from the mean and at a huge sd.
        is_exact = name == "Normal" and not (law.lower and law.upper and law.vars)
        return Spelling("TruncatedNormal", arguments | bounds(law)) if is_exact else None
    if law.zero_inflated:
        inflatable = name in ("Poisson", "Binomial", "NegativeBinomial")
        return Spelling(f"ZeroInflated{name}", {"psi": 1 - law.zero_inflated, **arguments}) if inflatable else None
    if "p" in arguments and (log_odds := argument_of("inv_logit", arguments["p"])):
        del arguments["p"]
        arguments["logit_p"] = log_odds
    return Spelling(name, arguments)

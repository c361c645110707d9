"""Read from a model's structure whether its posterior may be more than one smooth hill.

Log-concave terms in linear predictors have one mode, given the scales. Most models are of that kind.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from hdsl.distributions import Law
from hdsl.distributions.continuous import CAUCHY, INV_GAUSSIAN, NORMAL, SKEW_NORMAL, STUDENT_T, VON_MISES
from hdsl.expr import Apply, Data, Expr, Reduce, Var, range_of, transform, walk
from hdsl.expr.build import argument_of
from hdsl.expr.functions import TESTS
from hdsl.expr.linear import NotLinearError, linear_form, variable_of
from hdsl.expr.triangular import Root
from hdsl.ir import Observation, Program, Unknown, prefixed, suffixed

_FOLDING = frozenset({"abs", "square", "pow"})  # two arguments give one value, if the argument can change sign
_PERIODIC = frozenset({"sin", "cos"})
_STEPWISE = frozenset({*TESTS, "floor"})  # ceil and round are written in floor
# The argument in which a family's log density is not concave, even through a link.
_NOT_CONCAVE = {CAUCHY: 0, STUDENT_T: 1, INV_GAUSSIAN: 0, VON_MISES: 0}


@dataclass(frozen=True)
class Hazards:
    """Unknowns of the model as written."""

    rugged: frozenset[str] = frozenset()  # may have several modes, steps or walls
    stepwise: frozenset[str] = frozenset()  # of those, the ones in which the density jumps
    walled: frozenset[str] = frozenset()  # and the ones that can take an argument out of its domain
    thresholds: tuple[Data, ...] = ()  # the data that the stepwise ones are compared with

    def __bool__(self) -> bool:
        return bool(self.rugged)


def stands_for(name: str, written: Iterable[str]) -> bool:
    """Whether an unknown is one of these, or what a rewrite samples in its place."""
    return any(name == own or name.startswith(suffixed(own, "")) for own in written)


def written_name(name: str) -> str:
    """The spec's name for an unknown, without what binding and the rewrites add to it."""
    return name.rpartition(prefixed("", ""))[2].partition(suffixed("", ""))[0]


def hazards_of(program: Program) -> Hazards:
    if "hazards" not in program.memo:
        program.memo["hazards"] = _read_hazards(program)
    found: Hazards = program.memo["hazards"]
    return found


def _read_hazards(program: Program) -> Hazards:
    discrete = {unknown.name for unknown in program.unknowns if unknown.var.discrete}
    rugged, stepwise, walled, thresholds = set[str](), set(discrete), set[str](), list[Data]()
    for factor in program.factors:  # a density of the user's own making can have any shape
        rugged |= factor.vars
    lines: tuple[Unknown | Observation, ...] = (*program.unknowns, *program.observations)
    rugged |= {u.name for u in program.unknowns if u.law.family is VON_MISES}  # one hill may lie across both ends
    correlations = {found for line in lines for found in _correlations(line.law)}
    for line in (line for line in lines if line.vars):
        law, scales = line.law, correlations if _correlations(line.law) else set[Expr]()
        if law.family in _NOT_CONCAVE:
            rugged |= law.args[_NOT_CONCAVE[law.family]].vars
        if law.family is SKEW_NORMAL and law.args[2].vars:  # the location can make up for a shape of either sign
            rugged |= line.vars
        walled |= law.walls(line.value if isinstance(line, Observation) else None).vars
        if (law.zero_inflated and not law.is_hurdle) or (isinstance(line, Observation) and line.vars & discrete):
            rugged |= line.vars
        if isinstance(line, Observation):
            rugged |= {name for arg in law.exprs if not _is_linked_predictor(arg) for name in arg.vars}
            # A squared error is concave in the mean itself, and not through any link.
            at = 0 if law.family is SKEW_NORMAL else law.family.location
            if at is not None and len((mean := law.args[at]).vars) > 1 and not _is_linear(mean):
                rugged |= mean.vars
        for node in walk(law.exprs, lambda node: node.vars):
            if node.vars and isinstance(node, Apply) and node.function in _STEPWISE:
                stepwise |= node.vars
                thresholds += [part for part in walk([node]) if isinstance(part, Data)]
            elif node.vars and _folds(node, scales):
                rugged |= node.vars
    rugged |= stepwise | walled
    return Hazards(frozenset(rugged), frozenset(stepwise), frozenset(walled), tuple(dict.fromkeys(thresholds)))


def _changes_sign(expr: Expr) -> bool:
    low, high = range_of(expr)
    return low < 0 < high


def _correlations(law: Law) -> set[Expr]:
    """Each r for which a Normal is conditional on another: its sd has sqrt(1 - r^2), or that in h = (r + 1) / 2."""
    found = set[Expr]()
    for node in walk(law.args[1:], lambda node: node.vars) if law.family is NORMAL else ():
        if node.vars and (inner := argument_of("sqrt", node)) and inner.children:
            first, last = inner.children[0], inner.children[-1]
            if (r := argument_of("square", last)) and inner is 1 - last:
                found.add(r)
            elif inner is first * (1 - first):
                found.add(2 * first - 1)
    return found


def _folds(node: Expr, correlations: Set[Expr]) -> bool:
    """Whether far-apart values of the unknowns can give the node one value. A correlation acts as a scale does."""

    def is_signed(expr: Expr) -> bool:
        return bool(expr.vars) and _changes_sign(expr) and expr not in correlations

    if not isinstance(node, Apply):
        return isinstance(node, Reduce) and node.how != "sum"
    first, last = node.children[0], node.children[-1]
    if node.function == "mul":
        return is_signed(first) and is_signed(last) and correlations.isdisjoint(walk([node], lambda node: node.vars))
    if node.function == "div":
        return is_signed(last)
    return node.function in ("min", "max", *_PERIODIC) or (node.function in _FOLDING and is_signed(first))


def _is_linked_predictor(expr: Expr) -> bool:
    """Whether it is a monotone function of a linear predictor, or a product of scales with one such."""
    while expr.vars and not isinstance(expr, Var):
        parts = [part for part in expr.children if part.vars]
        if len(parts) > 1 and isinstance(expr, Apply) and expr.function in ("mul", "div"):
            parts = [part for part in parts if not _is_scale(part)] or parts[:1]
        if len(parts) > 1:
            return _is_linear(expr)
        (expr,) = parts
    return True


def _is_scale(expr: Expr) -> bool:
    """One unknown, transformed alike in every row, that keeps its sign."""
    nodes = walk([expr], lambda node: node.vars)
    return len(expr.vars) == 1 and not _changes_sign(expr) and not any(n.dim and not n.vars for n in nodes)


def _is_made_of_effect(node: Expr) -> bool:
    """Whether it is an effect's sum, or a Gaussian process."""
    is_sum = isinstance(node, Reduce) and node.how == "sum" and variable_of(node.source) is not None
    return is_sum or Root.applied_in(node) is not None


def _is_linear(expr: Expr) -> bool:
    """In its unknowns, with each effect perhaps times a scale, as when the user has non-centred it."""
    (expr,) = transform([expr], lambda node: Var("effect", node.dim) if _is_made_of_effect(node) else node)
    variables = [node for node in walk([expr], lambda node: node.vars) if isinstance(node, Var)]
    try:
        form = linear_form(expr, {v.name for v in variables if v.dim or _changes_sign(v)})
    except NotLinearError:
        return False
    return all(
        (atom.dim or not coefficient.vars) and (not isinstance(atom, Apply) or _is_scale(atom))
        for atom, coefficient in form.items()
    )

"""A model with its group effects at their means: what it says of a typical group, and its coefficients."""

from contextlib import suppress

from hdsl.binding import Binding
from hdsl.errors import UsageError
from hdsl.expr import ZERO, Apply, Expr, range_of, substitute, transform
from hdsl.expr.linear import linear_parts
from hdsl.ir import Quantity, shown
from hdsl.results.choosing import Kind, group_effects, kinds_of, structured
from hdsl.semantics.spec import names_in
from hdsl.simulation.means import mean_of

SYMMETRIC = ("Normal", "StudentT", "Cauchy", "Logistic", "Laplace")
MOST_FIXED_LEVELS = 30  # of a factor, for them to be shown unasked among the coefficients


def in_typical_groups(binding: Binding, expr: Expr) -> Expr:
    """With each group effect at its prior's mean, or at its centre if that is symmetric. Curves and series stay."""
    expr = substitute(expr, dict.fromkeys(structured(binding, binding.spec.files), ZERO))
    for effect in reversed(group_effects(binding)):
        if effect.name in expr.vars and not effect.is_serial:
            law = effect.law
            centre = law.args[-2] if law.plain and law.family.name in SYMMETRIC else mean_of(law)
            if centre is None:
                raise UsageError(f"hdsl has no formula for the mean of {shown(effect.name)}")
            expr = substitute(expr, {effect.name: centre})
            (expr,) = transform([expr], _cancelled)
    return expr


def _cancelled(node: Expr) -> Expr:
    """An effect at its mean tells nothing of one that is correlated with it."""
    if not isinstance(node, Apply):
        return node
    first, last = node.children[0], node.children[-1]
    return ZERO if (node.function == "sub" and first is last) or (node.function == "div" and first is ZERO) else node


def coefficients(binding: Binding) -> tuple[list[Quantity], list[Quantity]]:
    """The unpooled unknowns that can take either sign and multiply a column; and those left out for their levels."""
    kinds, args = kinds_of(binding), list[Expr]()
    for law in (response.law for response in binding.model.responses):
        for arg in (arg for at, arg in enumerate(law.exprs) if at not in law.family.whole_vectors):
            with suppress(UsageError):  # the coefficients beside such an effect still count
                arg = in_typical_groups(binding, arg)
            args.append(arg)
    lines = binding.scope.unknowns.values()
    correlations = {name.text for line in lines if (at := line.distribution.args.get("corr")) for name in names_in(at)}

    def is_slope(quantity: Quantity) -> bool:
        (low, high), names = range_of(quantity.expr), quantity.expr.vars
        terms = (term for _, form in linear_parts(args, names) for term in form.items())
        return low < 0 < high and any(atom.vars & names and (atom.dim or factor.dim) for atom, factor in terms)

    own = (q for q, kind in kinds.items() if q.role == "unknown" and kind < Kind.GROUP and q.name not in correlations)
    found = list(filter(is_slope, own))
    many = [q for q in found if kinds[q] is Kind.FIXED and q.dim and q.dim.size > MOST_FIXED_LEVELS]
    return [q for q in found if q not in many], many

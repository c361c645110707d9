"""Match the right side of `~` to a distribution and its arguments."""

import re

from hdsl.distributions import FAMILIES, Convention
from hdsl.distributions.family import POSITIVE, REAL
from hdsl.errors import SpecError, closest
from hdsl.semantics.spec import RECORDING, Distribution
from hdsl.semantics.structures import SIGNATURES, match_structure
from hdsl.syntax import tree, unparse

_OPTIONS = ("lower", "upper", *RECORDING, "zero_inflated", "hurdle", "ref", "sum", "order", "over")
_COMPOSITES = {
    "Density": ({"density": REAL}, ("lower", "upper")),
    "MvNormal": ({"mean": REAL, "sd": POSITIVE, "corr": REAL}, ()),
    "LKJ": ({"eta": POSITIVE}, ()),
    "Dirichlet": ({"concentration": POSITIVE}, ("over", "order")),
}
# BUGS and JAGS names, with the .hm form of the same distribution over their arguments.
_BUGS = {
    "dnorm": "Normal({0}, precision={1})",
    "dlnorm": "LogNormal({0}, precision={1})",
    "dbin": "Binomial({1}, {0})",
    "dbinom": "Binomial({0}, {1})",
    "dbern": "Bernoulli({0})",
    "dpois": "Poisson({0})",
    "dbeta": "Beta({0}, {1})",
    "dgamma": "Gamma({0}, {1})",
    "dexp": "Exponential({0})",
    "dunif": "Uniform({0}, {1})",
    "dlogis": "Logistic({0}, 1 / {1})",
    "ddexp": "Laplace({0}, 1 / {1})",
    "dt": "StudentT({2}, {0}, 1 / sqrt({1}))",
    "dcat": "Categorical({0})",
    "ddirch": "Dirichlet({0})",
    "dnegbin": "NegBinomial({1} * (1 - {0}) / {0}, {1})",
}
# Stan's, where the name or the arguments differ.
_STAN = {
    "neg_binomial": "NegBinomial({0} / {1}, {0})",
    "neg_binomial_2": "NegBinomial({0}, {1})",
    "neg_binomial_2_log": "NegBinomial(exp({0}), {1})",
    "bernoulli_logit": "Bernoulli(inv_logit({0}))",
    "binomial_logit": "Binomial({0}, inv_logit({1}))",
    "categorical_logit": "Categorical(logit={0})",
    "poisson_log": "Poisson(exp({0}))",
    "beta_proportion": "Beta(mean={0}, size={1})",
    "double_exponential": "Laplace({0}, {1})",
}


def match_distribution(node: tree.Node) -> Distribution:
    if not isinstance(node, tree.Call):
        fix = "write y ~ Normal(a + b * x, sigma), or use = to define a value"
        raise SpecError("the right side of ~ must be a distribution", node.span, fix)
    if structured := match_structure(node):
        return structured
    name = node.function.text
    family = FAMILIES.get(name)
    if family is None and name not in _COMPOSITES:
        raise SpecError(f"unknown distribution '{name}'", node.function.span, _suggestion(node))
    params, allowed = (family.params, _OPTIONS) if family else _COMPOSITES[name]
    allowed = ("weights",) if name == "Categorical" else allowed
    conventions = (Convention(params, lambda *args: args), *(family.conventions if family else ()))
    positional = dict(zip(params, node.args, strict=False))
    for convention in conventions if len(node.args) <= len(params) else ():
        named = {key: value for key, value in node.named.items() if key in convention.params and key not in positional}
        options = {key: value for key, value in node.named.items() if key not in named}
        given = positional | named
        if given.keys() == convention.params.keys() and options.keys() <= set(allowed):
            return Distribution(name, family, convention, {key: given[key] for key in convention.params}, options, node)
    forms = " or ".join(
        f"{name}({', '.join(key if key in params else f'{key}=...' for key in convention.params)})"
        for convention in conventions
    )
    known = {*allowed, *(key for convention in conventions for key in convention.params)}
    for keyword, _ in node.keywords:
        if keyword.text not in known:
            guess = closest(keyword.text, known)
            fix = f"did you mean {guess}=?" if guess else f"write {forms}"
            raise SpecError(f"{name} has no argument '{keyword.text}'", keyword.span, fix)
    raise SpecError(f"{name} does not take these arguments", node.span, f"write {forms}")


def _suggestion(node: tree.Call) -> str:
    """Other languages give a name other arguments, so advice always says what the arguments mean."""
    name, known = node.function.text, [*FAMILIES, *_COMPOSITES, *SIGNATURES]
    form = _BUGS.get(name) or _STAN.get(name)
    if form and len(set(re.findall(r"\{\d", form))) == len(node.args):
        args = (f"({unparse(a)})" if isinstance(a, tree.Operation) and "/" in form else unparse(a) for a in node.args)
        options = "".join(f", {key}={unparse(value)}" for key, value in node.named.items())
        note = f"if the arguments are those of {'Stan' if name in _STAN else 'R' if name == 'dbinom' else 'BUGS'}"
        note = "BUGS and JAGS give a precision; for an sd, drop precision=" if "precision" in form else note
        return f"write {form.format(*args)[:-1]}{options}) ({note})"
    if name in ("N", "Gaussian"):
        return "write Normal(mean, sd), or Normal(mean, variance=...) if the second argument is a variance"
    if guess := closest(name.replace("_", ""), known):
        if guess in SIGNATURES:
            return f"did you mean {SIGNATURES[guess].usage}?"
        params = FAMILIES[guess].params if guess in FAMILIES else _COMPOSITES[guess][0]
        return f"did you mean {guess}({', '.join(params)})?"
    return f"the distributions are {', '.join(known)}"

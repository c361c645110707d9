"""The families and links that a formula may have, as the text that each puts in a spec."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hdsl.distributions.family import COUNT, FRACTION, POSITIVE, REAL, WHOLE, Constraint
from hdsl.errors import UsageError, did_you_mean

# Each link's inverse.
LINKS = {
    "identity": "{}",
    "log": "exp({})",
    "logit": "inv_logit({})",
    "probit": "inv_probit({})",
    "cloglog": "inv_cloglog({})",
    "inverse": "1 / ({})",
}
CHANCES = ("logit", "probit", "cloglog")
_SD = "Exponential(scale={spread})"


@dataclass(frozen=True)
class Family:
    name: str
    law: str  # without its closing bracket, before which the options go
    support: Constraint
    links: tuple[str, ...]  # the usual one first
    priors: Mapping[str, str] = field(default_factory=dict)  # of its other unknowns


_ANY, _SHAPE = ("identity", "log", "inverse"), "LogNormal(2, 3)"
FAMILIES = {
    family.name: family
    for family in (
        Family("normal", "Normal({mean}, {sd}", REAL, _ANY, {"sigma": _SD}),
        Family("student", "StudentT({nu}, {mean}, {sd}", REAL, _ANY, {"sigma": _SD, "nu": "Gamma(2, 0.1, lower=1)"}),
        Family("lognormal", "LogNormal({mean}, {sd}", POSITIVE, ("identity",), {"sigma": _SD}),
        Family("gamma", "Gamma({shape}, scale={mean} / {shape}", POSITIVE, ("log", *_ANY[::2]), {"shape": _SHAPE}),
        Family("beta", "Beta(mean={mean}, size={phi}", FRACTION, CHANCES, {"phi": _SHAPE}),
        Family("weibull", "Weibull({shape}, {mean}", POSITIVE, ("log",), {"shape": "LogNormal(0.5, 1.5)"}),
        Family("bernoulli", "Bernoulli({mean}", COUNT, CHANCES),
        Family("binomial", "Binomial({n}, {mean}", COUNT, CHANCES),
        Family("poisson", "Poisson({mean}", COUNT, ("log", "identity")),
        Family("negbinomial", "NegBinomial({mean}, {shape}", COUNT, ("log", "identity"), {"shape": "LogNormal(1, 2)"}),
        Family("ordinal", "Ordered{Link}({eta}, {cuts}", WHOLE, ("logit", "probit")),
        Family("categorical", "Categorical(logit={eta}", REAL, ("logit",)),
    )
}
_ELSEWHERE = {"gaussian": "normal", "cumulative": "ordinal", "negative_binomial": "negbinomial", "t": "student"}


def family_named(name: str) -> Family:
    name = _ELSEWHERE.get(name.lower(), name.lower())
    if name == "multinomial":
        fix = "give each category's count a row, and write category | weights(count) with the categorical family"
        raise UsageError("the multinomial family is not supported", fix=fix)
    if name not in FAMILIES:
        fix = did_you_mean(name, FAMILIES, f"the families are {', '.join(FAMILIES)}")
        raise UsageError(f"there is no family '{name}'", fix=fix)
    return FAMILIES[name]


def link_for(family: Family, link: str | None) -> str:
    if link is not None and link not in family.links:
        raise UsageError(f"the {family.name} family has no link '{link}'", fix=f"it has {', '.join(family.links)}")
    return link or family.links[0]

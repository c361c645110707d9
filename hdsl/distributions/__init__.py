"""What each distribution is: its parameters, other conventions, support, log density and draws."""

import copyreg

from hdsl.distributions import categorical, continuous, discrete, ordinal
from hdsl.distributions.family import Constraint, Convention, Family
from hdsl.distributions.law import Law

FAMILIES: dict[str, Family] = {
    family.name: family
    for module in (continuous, discrete, ordinal, categorical)
    for family in vars(module).values()
    if isinstance(family, Family)
}


def _named(name: str) -> Family:
    return FAMILIES[name]


copyreg.pickle(Family, lambda family: (_named, (family.name,)))  # families are compared by identity

__all__ = ["FAMILIES", "Constraint", "Convention", "Family", "Law"]

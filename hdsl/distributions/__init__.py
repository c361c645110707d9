"""What each distribution is: its parameters, other conventions, support, log density and draws."""

from hdsl.distributions import continuous, discrete
from hdsl.distributions.family import Constraint, Convention, Family
from hdsl.distributions.law import Law

FAMILIES: dict[str, Family] = {
    family.name: family
    for module in (continuous, discrete)
    for family in vars(module).values()
    if isinstance(family, Family)
}

__all__ = ["FAMILIES", "Constraint", "Convention", "Family", "Law"]

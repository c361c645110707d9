"""The frozen forms that the stages pass along: the bound model and the plan."""

from hdsl.ir.domains import Relative, less_mean
from hdsl.ir.model import (
    BoundModel,
    Censored,
    Factor,
    Observation,
    Program,
    Quantity,
    Response,
    Unknown,
    prefixed,
    shown,
    suffixed,
    total_name,
    unshifted,
)
from hdsl.ir.plan import Assign, Capabilities, Gibbs, Plan, Step

__all__ = [
    "Assign", "BoundModel", "Capabilities", "Censored", "Factor", "Gibbs", "Observation", "Plan", "Program",
    "Quantity", "Relative", "Response", "Step", "Unknown", "less_mean", "prefixed", "shown", "suffixed", "total_name",
    "unshifted",
]  # fmt: skip

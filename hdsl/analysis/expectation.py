"""What a response is expected to be in each row, as an expression on its column's scale."""

from dataclasses import replace

import numpy as np

from hdsl.distributions.categorical import CATEGORICAL
from hdsl.distributions.discrete import BETA_BINOMIAL, BINOMIAL
from hdsl.errors import UsageError
from hdsl.expr import Data, Expr, Var, call
from hdsl.ir import Response
from hdsl.semantics import Stochastic
from hdsl.semantics.links import IDENTITY, NAMED_LINKS
from hdsl.simulation.means import mean_of, mean_of_exp


def expected(line: Stochastic, response: Response) -> Expr:
    """The mean of the true value, with no censoring. NaN for arguments under which there is none."""
    link, law = line.target.link, response.law
    if law.family is CATEGORICAL:
        raise UsageError(f"{response.name} is categorical, so it has no mean", line.right.span, "use `hdsl average`")
    mean = mean_of(law) if link is IDENTITY else mean_of_exp(law) if link is NAMED_LINKS["log"] else None
    if mean is None:
        cause = f"hdsl has no formula for the mean of {response.name} under this line, and there may be no mean"
        fix = "use `hdsl predict` for a new observation instead, and read its `mean` or `median`"
        raise UsageError(cause, line.right.span, fix)
    return mean


def unread_by_mean(line: Stochastic, response: Response) -> set[str]:
    """The arguments that the mean does not depend on, such as a Normal's sd."""
    distribution, law = line.distribution, response.law
    if law.family.whole_vectors or law.family is CATEGORICAL:
        return set()
    stand_ins = {key: Var(f"argument {key}") for key in distribution.args}
    law = replace(law, args=distribution.convention.to_standard(*stand_ins.values()))
    read = expected(line, replace(response, law=law)).vars
    return {key for key, var in stand_ins.items() if var.name not in read}


def trials_of(response: Response) -> Expr | None:
    """The known trials of a count of successes."""
    law = response.law
    return law.args[0] if law.family in (BINOMIAL, BETA_BINOMIAL) and not law.args[0].vars else None


def chance_of(response: Response, value: float) -> Expr:
    """The probability of one value of a discrete response."""
    return call("exp", response.law.log_density(Data("category", np.full(response.dim.size, value), response.dim)))

"""A row's log-likelihood given all other rows, with the whole chain of labels behind it summed out.

That is the log of the chain's sum with the row's term over its sum without, or minus the log of the mean of
1 / likelihood over the labels' chances. Summing the row's own label alone would not do: where a move is impossible, as
from dead to alive, one row fixes many labels.
"""

from functools import partial, reduce
from itertools import product

import numpy as np

from hdsl.density.pairs import pairs_read
from hdsl.distributions.maths import exp, log
from hdsl.expr import Data, Expr, Index, call, sum_of, take
from hdsl.expr.chains import ChainSum
from hdsl.ir import Observation, Program
from hdsl.passes.chains import Chain, summed_by
from hdsl.passes.labels import defined, values_of

DEEPEST = 500  # a label that the row rules out keeps this log chance, which dividing by the likelihood then undoes


def given_other_rows(program: Program, part: Observation) -> Expr | None:
    """None unless the rows read a label that reads its own lag. All other unknowns stay as they were drawn."""
    labels = (u for u in program.unknowns if u.is_serial and u.name in part.vars and not part.weights)
    chain = next(filter(None, (Chain.of(program, u, values) for u in labels if (values := values_of(u)))), None)
    if chain is None or (rows := part.dim) is None:
        return None
    term, count = part.log_density(), len(chain.values)
    read, tables = pairs_read(term, chain.label), chain.tables(without=term)
    steps = Index("step", chain.steps_of(read), rows, chain.steps)
    by_row = chain.picked(term, Index("row", np.arange(rows.size), rows, rows), chain.series.order.values[steps.values])
    # A row joins the table of its label, or else that of the move into its step.
    pairs = [(now, now) for now in chain.values] + [*product(chain.values, repeat=2)] * bool(read.are_two.any())
    joins = [Data("joins", read.are_two == (at >= count), rows) for at in range(len(pairs))]
    terms = [defined(chain.at(by_row, *pair)) for pair in pairs]
    highest = reduce(partial(call, "max"), terms)
    terms = [call("max", own - highest, -DEEPEST) for own in terms]
    for at, (joined, own) in enumerate(zip(joins, terms, strict=True)):
        tables[at] += summed_by(joined * own, steps)
    chances = ChainSum(chain.owners, *tables).chances
    return highest - log(
        sum_of(j * take(p, steps) * exp(-own) for j, own, p in zip(joins, terms, chances, strict=False))
    )

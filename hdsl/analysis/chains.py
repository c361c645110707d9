"""Integrate whole chains of labels out of checks and scores. Given its labels, a series has explained itself."""

from functools import partial, reduce
from itertools import product

import numpy as np

from hdsl.analysis.labels import own_labels
from hdsl.density.pairs import pairs_read
from hdsl.distributions.maths import exp, log
from hdsl.expr import Data, Expr, Index, call, sum_of, take
from hdsl.expr.chains import ChainSum
from hdsl.ir import Observation, Program
from hdsl.ir.plan import Step
from hdsl.passes.chains import Chain, sum_out_chain, summed_by
from hdsl.passes.labels import defined, values_of
from hdsl.results import ModelDraws
from hdsl.simulation import Draws, run_deferring

DEEPEST = 500  # a label that the row rules out keeps this log chance, which dividing by the likelihood then undoes


def with_fresh_chains(draws: ModelDraws, rng: np.random.Generator) -> Draws:
    """The same draws, but with each chain drawn again from its own line.

    One that shapes an effect stays. So do all where a lag reads a response, whose recorded past goes with those labels.
    """
    scope, model = draws.binding.scope, draws.binding.model
    lagged = {name for lag in scope.lags_behind(list(scope.observed)) for name in scope.reads(lag.args[0])}
    unknowns, steps = model.program.unknowns, list[Step]()
    own = {label.name for response in model.responses for label in own_labels(unknowns, response.dim)}
    for label in (u for u in unknowns if u.is_serial and lagged.isdisjoint(scope.observed)):
        is_free = all(u is label or u.name in own for u in unknowns if label.name in u.vars)
        if is_free and (values := values_of(label)) and (plan := sum_out_chain(Program((label,)), label, values)):
            steps += plan.recovery
    if not steps or any(step.vars & draws.deferred.keys() for step in steps):
        return draws
    return Draws(
        run_deferring(steps, draws.values, draws.shape, rng).values, draws.shape, draws.deferred, draws.processes
    )


def given_other_rows(program: Program, part: Observation) -> Expr | None:
    """Each row's log-likelihood given all other rows. None unless they read a label that reads its own lag.

    That is the log of the chain's sum with the row's term over its sum without, or minus the log of the mean of
    1 / likelihood over the labels' chances. Summing the row's own label alone would not do: where a move is impossible,
    as from dead to alive, one row fixes many labels. All other unknowns stay as they were drawn.
    """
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

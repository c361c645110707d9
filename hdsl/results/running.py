"""Run a plan on a backend until the draws are enough, or a budget ends."""

import math
import time
from contextlib import closing
from dataclasses import replace

import numpy as np

from hdsl.arrays import reuse_memory
from hdsl.binding import Binding
from hdsl.codegen import Backend, Draws, Sampler, Settings
from hdsl.codegen.protocol import Progress
from hdsl.diagnostics import mixing
from hdsl.errors import EngineError, SpecError, UsageError
from hdsl.ir import Plan, Unknown
from hdsl.results.exact_fit import exact_fits
from hdsl.results.options import Options
from hdsl.results.oversight import Oversight
from hdsl.results.posterior import DIAGNOSED, ModelDraws, Posterior, Run
from hdsl.results.verdict import (
    DIVERGENT_LIMIT,
    R_HAT_LIMIT,
    WALKER_LIMIT,
    Verdict,
    between_walkers,
    divergent_share,
    judge,
)
from hdsl.simulation import is_wide, run_deferring
from hdsl.simulation.redraw import can_defer

MAX_VALUES = 500_000_000  # of all draws of all unknowns: 4 GB
MAX_CAUTION = 2
MANY = 300  # values to judge
STUCK = 25  # an ESS that chains which barely move give, however long they are
HOPELESS = 20  # stop early if the ESS would take this many times the budget, or divergences are this far over theirs


class _NothingToSample(Sampler):
    efficiency = 0.6
    max_draws = 10**7

    def draw(self, count: int) -> Draws:
        return Draws({}, method="not needed, since every unknown was drawn exactly")


def sample(
    binding: Binding, plan: Plan, best: Plan, backend: Backend, options: Options, progress: Progress
) -> Posterior:
    """`best` is the best-behaved form of the model. It is searched for modes, whichever form is sampled."""
    started, engine = time.perf_counter(), backend.engine()
    reuse_memory()
    model = binding.model
    deferred = sum(step.size for step in plan.recovery if isinstance(step, Unknown) and can_defer(step))
    derived = sum(q.dim.size for q in model.reported if q.dim and q.expr.children and not is_wide(q.dim))
    width = model.program.size + derived + (DIAGNOSED - deferred if deferred else 0)
    affordable = MAX_VALUES // (options.chains * width)
    if affordable < (least := options.draws or math.ceil(options.required_ess / options.chains)):
        cause = f"{options.chains} x {least:,} draws of {width:,} values pass the limit of {MAX_VALUES * 8e-9:g} GB"
        raise UsageError(cause, fix="ask for fewer draws or a lower ESS, or report fewer derived values")
    progress("looking for modes", None)
    oversight = Oversight(binding, best)
    for caution in range(MAX_CAUTION + 1):
        seed = int(options.rng(0, caution).integers(2**31))
        settings = Settings(options.chains, seed, options.warmup, options.required_ess, caution, progress)
        oversight.prepare(plan.program, retry=caution > 0)
        progress("preparing", None)
        try:
            sampler = backend.start(plan.program, settings) if plan.program.unknowns else _NothingToSample()
            with closing(sampler):
                if outcome := _until_enough(binding, plan, sampler, options, settings, width, bool(oversight.foregone)):
                    break
        except EngineError as error:
            if oversight.foregone:  # which is why the engine failed
                raise SpecError(oversight.foregone[0]) from error
            raise
    assert outcome
    raw, draws, verdict = outcome
    verdict = oversight.reviewed(verdict, draws, options.rng(8))
    method = (raw.method or "its own sampler") + (", with safer settings after divergences" if caution else "")
    run = Run(backend.name, engine, method, options, plan.notes, time.perf_counter() - started)
    return Posterior(draws, run, verdict, raw.divergent)


def _until_enough(
    binding: Binding, plan: Plan, sampler: Sampler, options: Options, settings: Settings, width: int, futile: bool
) -> tuple[Draws, ModelDraws, Verdict] | None:
    """None if the run should start again with safer settings. A `futile` one stops at its first draws."""
    budget = min(sampler.max_draws * max(1, options.required_ess // 2000), MAX_VALUES // (options.chains * width))
    count = options.draws or min(budget, _first_count(options, sampler, width))
    earlier = budget, 0.0, 0.0  # the count, the least ESS and how far apart the walkers were, when last judged
    while True:
        raw = sampler.draw(count)
        # Any divergence earns one retry. A second is only for a run that would not be trusted.
        if not futile and settings.caution < MAX_CAUTION and divergent_share(raw) > settings.caution * DIVERGENT_LIMIT:
            return None
        settings.progress("checking", None)
        # Judging many values is costly, and can wait while a single one shows that the run is a little short.
        early = width > MANY and not options.draws and count < budget
        wanted = _more(count, *_worst_scalar(raw), options.required_ess) if early else count
        if not count < wanted < 3 * count:
            walkers = between_walkers(raw)
            draws, verdict = _recovered(binding, plan, raw, options, count, walkers)
            improper = tuple(exact_fits(binding.model.program, draws))
            wanted = _more(count, verdict.least_ess, verdict.worst_r_hat, options.required_ess)
            wanted = max(wanted, 3 * count) if walkers[0] >= WALKER_LIMIT else wanted
            # Walkers that mix draw together as their paths lengthen, and the ESS grows with the count.
            apart, growth = walkers[0] ** 2 - 1, count / earlier[0]
            stuck = growth >= 3 and (
                (walkers[0] >= WALKER_LIMIT and apart > 0.7 * earlier[2])
                or verdict.least_ess < min(STUCK, 2 * earlier[1])
            )
            too_slow = stuck or (wanted > HOPELESS * budget and count > budget / 10)
            earlier = count, verdict.least_ess, apart
            hopeless = futile or improper or too_slow or divergent_share(raw) > HOPELESS * DIVERGENT_LIMIT
            if options.draws or wanted == count or count >= budget or hopeless:
                return raw, draws, replace(verdict, doubts=improper or verdict.doubts)
        count = min(budget, wanted, 8 * count)


def _recovered(
    binding: Binding, plan: Plan, raw: Draws, options: Options, count: int, walkers: tuple[float, str]
) -> tuple[ModelDraws, Verdict]:
    model, shape = binding.model, (options.chains, count)
    draws = ModelDraws(binding, run_deferring((*plan.recovery, *model.predictions), raw.values, shape, options.rng(1)))
    # A label that is redrawn mixes at least as well as the unknowns that it is drawn from.
    unknowns = [
        q for q in model.quantities if q.role == "unknown" and not (q.levels and q.expr.vars.isdisjoint(raw.values))
    ]
    return draws, judge(plan.program, raw, unknowns, draws.mixings(unknowns), options.required_ess, walkers)


def _first_count(options: Options, sampler: Sampler, width: int) -> int:
    """The more values there are, the lower the worst estimate of ESS is by chance, and a second round costs more."""
    margin = 1 + 0.03 * math.log(width)
    return _even(max(100, margin * options.required_ess / sampler.efficiency / options.chains))


def _even(count: float) -> int:
    """The diagnostics halve each chain, and would drop an odd draw."""
    return 2 * math.ceil(count / 2)


def _worst_scalar(raw: Draws) -> tuple[float, float]:
    """The least ESS and the greatest R-hat of the single values that were sampled."""
    scalars = [values for values in raw.values.values() if values.shape[2] == 1]
    if not scalars:
        return np.inf, 1.0
    found = mixing(np.concatenate(scalars, axis=2))
    return np.fmin.reduce([np.inf, *found.ess_bulk, *found.ess_tail]), np.fmax.reduce([1.0, *found.r_hat])


def _more(count: int, least_ess: float, worst_r_hat: float, ess: int) -> int:
    """How many draws each chain seems to need. The same count means that more would not help."""
    if least_ess >= ess and worst_r_hat < R_HAT_LIMIT:
        return count
    return _even(count * max(1.25, 1.15 * ess / max(least_ess, 1)))

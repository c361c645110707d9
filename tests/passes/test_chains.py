"""Chains of labels in small random models, against a list of every path."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import hdsl
from hdsl.analysis.chains import given_other_rows
from hdsl.density import Density
from hdsl.expr import evaluate
from hdsl.ir import Capabilities
from hdsl.passes.labels import sum_out_labels
from hdsl.simulation import run_deferring

DRAWS = 20_000


class Case:
    """Series of unequal length in shuffled rows. Some rows are missing, and some share a step."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.is_binary, self.one_way, self.reads_lag, self.has_class, alike = (rng.random(5) < 0.4).tolist()
        self.values = (0, 1) if self.is_binary else (1, 2, 3)[: rng.integers(2, 4)]
        lengths = [2, 2, 2] if alike else [[5], [1, 4], [3, 2, 1]][rng.integers(3)]
        self.steps = [(g, t) for g, length in enumerate(lengths) for t in range(length)]
        self.x = rng.normal(size=len(self.steps)).round(2)
        self.rows = np.append(np.arange(len(self.steps)), rng.integers(len(self.steps), size=2 * (not alike)))
        self.y = np.where(rng.random(len(self.rows)) < 0.2, np.nan, rng.integers(3, size=len(self.rows)))
        self.y[0] = 1
        if alike:
            self.x, self.y = np.resize(self.x[:2], 6), np.resize(self.y[:2], 6)
        order = rng.permutation(len(self.rows))
        self.rows, self.y, self.point = self.rows[order], self.y[order], rng.normal(size=2)

    def program(self):
        stays = "(before >= 1)" if self.is_binary else "(k >= before)"
        weight = f"{stays} * " * self.one_way + "exp(b * x * (k == before))"
        chance = f"{stays} * " * self.one_way + "inv_logit(b * x + before)"
        text = f"""
            k = levels({len(self.values)})
            before[g, t] = lag(z, t, first=1)
            z[g, t] ~ {f"Bernoulli({chance})" if self.is_binary else f"Categorical({weight})"}
            y ~ Poisson(z * exp(a{" + b * before" * self.reads_lag}{" - kind[g]" * self.has_class}))
            a, b ~ Normal(0, 1)
            {"kind[g] ~ Bernoulli(0.3)" * self.has_class}
        """
        g, t = np.transpose(self.steps)[:, self.rows]
        return hdsl.parse(text).bind({"g": g, "t": 10 * t, "x": self.x[self.rows], "y": self.y}).model.program

    def listed(self, a, b):
        """For each path and choice of classes: its log prior, and each recorded row's log-likelihood."""
        groups, first = np.array(self.steps)[:, 0], np.array(self.steps)[:, 1] == 0
        classes = [(0, 1)] * (groups.max() + 1) * self.has_class
        both = np.array(list(product(*[self.values] * len(groups), *classes)))
        z, kind = both[:, : len(groups)], both[:, len(groups) :]
        before = np.where(first, 1, np.roll(z, 1, axis=1))
        if self.is_binary:
            prior = stats.bernoulli.logpmf(z, special.expit(b * self.x + before) * (before >= self.one_way))
        else:
            weights = [np.exp(b * self.x * (k == before)) * (k >= before * self.one_way) for k in self.values]
            with np.errstate(divide="ignore"):
                prior = np.log(np.choose(z - 1, weights) / sum(weights))
        rate = z * np.exp(a + b * before * self.reads_lag - (kind[:, groups] if self.has_class else 0))
        seen = ~np.isnan(self.y)
        rows = stats.poisson.logpmf(self.y[seen], rate[:, self.rows[seen]])
        return prior.sum(axis=1) + stats.bernoulli.logpmf(kind, 0.3).sum(axis=1), rows

    def log_density(self, point):
        prior, rows = self.listed(*point)
        return special.logsumexp(prior + rows.sum(axis=1)) + stats.norm.logpdf(point).sum()


@pytest.mark.parametrize("seed", range(24))
def test_the_sum_its_gradient_and_the_redrawn_paths_are_those_of_the_list(seed):
    case = Case(seed)
    program = case.program()
    plan = sum_out_labels(program, Capabilities())
    density = Density(plan.program)
    assert density.size == 2 and "forward algorithm" in plan.notes[0]
    order = [density.slices[name].start for name in "ab"]
    value, slopes = density.with_gradient(case.point[order][None])
    assert value[0] == pytest.approx(case.log_density(case.point))
    expected = [(case.log_density(case.point + h) - case.log_density(case.point - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert slopes[0, order] == pytest.approx(expected, abs=1e-5)

    point = {name: np.full((1, DRAWS, 1), at) for name, at in zip("ab", case.point, strict=True)}
    drawn = run_deferring(plan.recovery, point, (1, DRAWS), np.random.default_rng(seed)).values
    digits = [*(drawn["z"][0] - case.values[0]).T, *(drawn["kind"][0].T if case.has_class else ())]
    shape = [len(case.values)] * len(case.steps) + [2] * (len(digits) - len(case.steps))
    counts = np.bincount(np.ravel_multi_index(np.array(digits, int), shape), minlength=np.prod(shape))
    prior, rows = case.listed(*case.point)
    chances = special.softmax(prior + rows.sum(axis=1))
    tails = np.minimum(stats.binom.cdf(counts, DRAWS, chances), stats.binom.sf(counts - 1, DRAWS, chances))
    assert tails.min() > 1e-7

    if not case.has_class:
        found = evaluate(given_other_rows(program, program.observations[0]), {n: v[0, :1] for n, v in point.items()})
        without = [special.logsumexp(prior + np.delete(rows, row, axis=1).sum(axis=1)) for row in range(rows.shape[1])]
        assert found[0] == pytest.approx(special.logsumexp(prior + rows.sum(axis=1)) - np.array(without))

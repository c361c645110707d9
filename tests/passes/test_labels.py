"""Summing out labels, against enumeration with SciPy."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import hdsl
from hdsl.density import survey
from hdsl.expr import evaluate
from hdsl.ir import Capabilities
from hdsl.passes import rewrite
from hdsl.passes.labels import sum_out_labels
from hdsl.simulation import run_deferring

DRAWS = 4000
PERSON = np.array([0, 0, 1, 1])
# Each label: its left side, how the rows index by it, its size, and each row's element of it.
LABELS = {
    "c": ("c", "c", 1, np.zeros(4, int)),
    "kind": ("kind[person]", "kind[person]", 2, PERSON),
    "z": ("z[row]", "z[row]", 4, np.arange(4)),
}


def random_model(rng):
    """A spec, its table, a point, the labels' sizes and count of levels, and the joint log density by SciPy."""
    names = [name for name in LABELS if rng.random() < 0.6] or ["z"]
    count = 2 if len(names) > 2 else int(rng.integers(2, 4))
    x, is_count, shapes, nests, ties = rng.normal(size=4), *(rng.random(4) < 0.5)
    y = rng.poisson(2, 4) if is_count else rng.normal(size=4)
    nests, ties = nests and {"kind", "z"} <= set(names), ties and "kind" in names and "z" not in names
    means = (
        [f"m_{name}[{LABELS[name][1]}]" for name in names] + ["e[row]"] * int(shapes) + ["x * sum(kind)"] * int(ties)
    )
    lines = [f"j, k = levels({count})", f"y ~ {'Poisson(exp({}))' if is_count else 'Normal({}, 0.8)'}"]
    lines[1] = lines[1].format(" + ".join(means))
    point = {f"{role}_{name}": rng.normal(size=count) for name in names for role in "am"}
    for name in names:
        more = " * x + t[kind[person], k]" if name == "z" and nests else " * x" * (name == "z")
        lines += [
            f"{LABELS[name][0]} ~ Categorical(logit=a_{name}[k]{more})",
            f"a_{name}[k], m_{name}[k] ~ Normal(0, 1)",
        ]
    if nests:
        lines.append("t[j, k] ~ Normal(0, 1)")
        point["t"] = rng.normal(size=count**2)
    priors = sum(stats.norm.logpdf(values).sum() for values in point.values())
    if shapes:
        lines.append(f"e[row] ~ Normal(0, exp(m_{names[0]}[{LABELS[names[0]][1]}]))")
        point["e"] = rng.normal(size=4)

    def log_joint(cells):
        """Each label is shaped (combination, element), and counted from 0."""
        found, each = priors, {name: point[f"m_{name}"][cells[name][:, LABELS[name][3]]] for name in names}
        for name in names:
            logits = np.broadcast_to(point[f"a_{name}"], (*cells[name].shape, count))
            logits = logits * x[:, None] if name == "z" else logits
            if name == "z" and nests:
                logits = logits + point["t"].reshape(count, count)[cells["kind"][:, PERSON]]
            found += np.take_along_axis(special.log_softmax(logits, axis=2), cells[name][..., None], 2).sum(axis=(1, 2))
        mean = sum(each.values()) + point.get("e", 0) + (x * (cells["kind"] + 1).sum(axis=1)[:, None] if ties else 0)
        found += stats.norm.logpdf(point["e"], 0, np.exp(each[names[0]])).sum(axis=1) if shapes else 0
        return found + (stats.poisson.logpmf(y, np.exp(mean)) if is_count else stats.norm.logpdf(y, mean, 0.8)).sum(
            axis=1
        )

    table = {"y": y, "x": x, "person": PERSON}
    return "\n".join(lines), table, point, {name: LABELS[name][2] for name in names}, count, log_joint


@pytest.mark.parametrize("seed", range(30))
def test_the_sum_and_the_redraws_equal_enumeration(seed):
    rng = np.random.default_rng(seed)
    spec, table, point, sizes, count, log_joint = random_model(rng)
    plan = sum_out_labels(hdsl.parse(spec).bind(table).model.program, Capabilities())
    assert {unknown.name for unknown in plan.program.unknowns} == point.keys(), spec
    cells = np.array(list(product(range(count), repeat=sum(sizes.values()))))
    logs = log_joint(dict(zip(sizes, np.split(cells, np.cumsum(list(sizes.values()))[:-1], axis=1), strict=True)))
    assert evaluate(plan.program.log_density(), point) == pytest.approx(special.logsumexp(logs), abs=1e-9), spec
    values = {name: np.tile(own, (1, DRAWS, 1)) for name, own in point.items()}
    drawn = run_deferring(plan.recovery, values, (1, DRAWS), rng).values
    labels = np.concatenate([drawn[name][0] for name in sizes], axis=1).astype(int) - 1
    seen = np.bincount(np.ravel_multi_index(labels.T, [count] * cells.shape[1]), minlength=len(cells))
    chances = special.softmax(logs)
    tails = np.minimum(stats.binom.cdf(seen, DRAWS, chances), stats.binom.sf(seen - 1, DRAWS, chances))
    assert tails.min() > 1e-7, spec


def test_six_components_each_start_on_a_cluster_of_their_own():
    rng, centres = np.random.default_rng(0), [-11, -7, -1, 2, 6.5, 10]
    y = rng.normal(np.repeat(centres, [100, 50, 165, 175, 65, 45]), 0.6)
    spec = """k = levels(6); y ~ Normal(mu[z[row]], s[z[row]]); z[row] ~ Categorical(w[k]); w[k] ~ Dirichlet(2)
    s[k] ~ LogNormal(-0.5, 0.5); mu[k] ~ Normal(0, 10, order="rising")"""
    found = survey(rewrite(hdsl.parse(spec).bind({"y": y}).model.program, Capabilities()).program)
    assert found.density.constrain(found.modes[0].centre)["mu"] == pytest.approx(centres, abs=0.3)


def test_a_count_of_few_values_is_summed_within_its_bounds():
    table = {"y": [0.4, 2.2, 2.9], "n": [1, 2, 3]}
    program = hdsl.parse("y ~ Normal(m * c[row], 1); c[row] ~ Binomial(n, 0.3); m ~ Flat()").bind(table).model.program
    found = evaluate(sum_out_labels(program, Capabilities()).program.log_density(), {"m": np.array([1.3])})
    counts = np.arange(4)[:, None]
    wanted = (stats.binom.pmf(counts, table["n"], 0.3) * stats.norm.pdf(table["y"], 1.3 * counts)).sum(axis=0)
    assert found == pytest.approx(np.log(wanted).sum())


def test_labels_that_cannot_be_summed_are_sampled_or_refused_by_name():
    rng = np.random.default_rng(0)
    a, b = np.indices((12, 12)).reshape(2, -1)
    table = {"a": a, "b": b, "y": 3 * (a % 2) + 6 * (b % 2) + rng.normal(0, 0.5, 144)}
    spec = "k = levels(2); y ~ Normal(3 * (u[a] - 1) + 6 * (v[b] - 1), s); u[a], v[b] ~ Categorical(1 + 0 * k)"
    model = hdsl.parse(f"{spec}; s ~ LogNormal(0, 1)")
    assert model.fit(table, seed=1).summary(["u[1]", "v[2]"]).probability.tolist() == [0, 1, 1, 0]
    with pytest.raises(hdsl.UnsupportedError, match=r"cannot sample the discrete unknown [uv]"):
        model.fit(table, backend="stanli")

"""Stan programs for people: their text, their names, and folders that run without hdsl."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stanli
from scipy import stats
from support.spellings import SPELLINGS

import hdsl
from hdsl.backends.poles import has_runs
from hdsl.backends.stan import STAN
from hdsl.backends.stan.dialect import RESERVED
from hdsl.errors import UnsupportedError
from hdsl.expr import evaluate

SPECS = Path(__file__).parents[2] / "specs"
TABLE = {"g": ["a", "a", "b"], "x": [0.5, 1.0, 2.0], "n": [3, 4, 7], "k": [1, 0, 7]}


def exported(model, table=None, **inputs):
    bound = model.bind(table, **inputs).model
    return bound, STAN.export(bound.program, bound.reported, bound.predictions)


def sampled(export, **options):
    model = stanli.Model(stan_code=export.source, data=export.files["data.json"])
    return model.sample(
        chains=1, inits=model.unconstrain(json.loads(export.files["inits.json"])[0]), refresh=0, **options
    )


def test_a_hierarchical_model_reads_as_written():
    text = """
        k ~ Binomial(n, inv_logit(u[g] + slope * log(x)))
        u[g] ~ Normal(0, tau); tau ~ HalfCauchy(2); slope ~ Normal(0, 1)
        odds_ratio = exp(slope)
        new another ~ Normal(0, tau)
    """
    assert hdsl.parse(text).compile("stan", TABLE) == (
        """\
data {
  int<lower=0> n_g;
  int<lower=0> n_row;
  array[n_row] int<lower=1, upper=n_g> g;
  array[n_row] int k;
  array[n_row] int n;
  vector[n_row] x;
}
transformed data {
  vector[n_row] t1 = log(x);
}
parameters {
  real<lower=0> tau;
  vector[n_g] u;
  real slope;
}
model {
  tau ~ cauchy(0, 2);
  u ~ normal(0, tau);
  slope ~ std_normal();
  k ~ binomial_logit(n, u[g] + slope * t1);
}
generated quantities {
  real another = normal_rng(0, tau);
  real odds_ratio = exp(slope);
}
"""
    )


def test_a_regression_uses_the_glm_form():
    source = hdsl.parse("k ~ Poisson(exp(a + b * x + c * n)); a, b, c ~ Normal(0, 2)").compile("stan", TABLE)
    assert "matrix[n_row, 2] X = append_col(x, n);" in source
    assert "k ~ poisson_log_glm(X, a, [b, c]');" in source


@pytest.mark.parametrize("rewritten", [False, True])
def test_new_data_and_constants_leave_the_program_as_it_is(rewritten):
    model = hdsl.parse("k ~ Binomial(n, p[g]); p[g] ~ Beta(a, b); a, b ~ Gamma(shape, 1); shape = 2")
    other = {"g": list("pqrrs"), "n": [9, 4, 7, 2, 30], "k": [2, 1, 3, 1, 11]}
    sources = (model.compile("stan", t, rewritten=rewritten, set={"shape": s}) for t, s in [(TABLE, 2), (other, 3.5)])
    assert len(set(sources)) == 1


def test_a_discrete_unknown_is_refused():
    bound = hdsl.parse("k ~ Binomial(N, 0.3); N ~ Poisson(20)").bind(TABLE).model
    with pytest.raises(UnsupportedError, match=r"discrete unknown \(N\)"):
        STAN.export(bound.program)


@pytest.mark.engines
@pytest.mark.parametrize("name", sorted({path.stem for path in SPECS.glob("*.hm")} - {"dippers", "perch", "raftery"}))
def test_derived_quantities_match_the_evaluator(name):
    """As written, so not for the specs that have a discrete unknown."""
    bound, export = exported(hdsl.load(SPECS / f"{name}.hm"))
    fit, labels = sampled(export, warmup=0, samples=2, max_depth=1), json.loads(export.files["labels.json"])
    assert len(labels) == len(bound.reported)
    declared = list(fit.variables)[: len(bound.program.unknowns)]
    values = {
        u.name: fit[variable].reshape(2, -1) for u, variable in zip(bound.program.unknowns, declared, strict=True)
    }
    for unknown in filter(has_runs, bound.program.unknowns):  # sampled by their steps
        values[unknown.name] = evaluate(unknown.domain.constrain(unknown.var)[0], values)
    for quantity, (variable, names) in zip(bound.reported, labels.items(), strict=True):
        found = fit[variable].reshape(2, len(names))
        if quantity.expr.vars <= values.keys():
            np.testing.assert_allclose(found, np.broadcast_to(evaluate(quantity.expr, values), found.shape), atol=1e-9)


@pytest.mark.engines
def test_predictions_follow_their_distributions():
    refused = ("SkewNormal", "InvGaussian", "Pareto", "VonMises", "Geometric")
    spellings = [s for s in SPELLINGS if not (s.censored or s.text.startswith(refused))]
    lines = [f"new d{at}{'[g]' * (at % 2)} ~ {spelling.text}" for at, spelling in enumerate(spellings)]
    _, export = exported(hdsl.parse("\n".join(["x ~ Normal(m, 1); m ~ Normal(0, 1)", *lines])), TABLE)
    fit = sampled(export, warmup=20, samples=600)
    for at, spelling in enumerate(spellings):
        cdf, extra, draws = spelling.scipy.cdf, spelling.zero_inflated or 0, fit[f"d{at}"].ravel()
        low = 0 if spelling.lower is None else cdf(spelling.lower - spelling.discrete)
        high = 1 if spelling.upper is None else cdf(spelling.upper)
        expected = extra + (1 - extra) * (cdf(spelling.value) - low) / (high - low)
        assert stats.binomtest(int(np.sum(draws <= spelling.value)), draws.size, expected).pvalue > 1e-5, spelling.text


@pytest.mark.engines
def test_names_and_labels_never_reach_the_program_as_code():
    words = [*sorted(RESERVED), "normal", "sum", "X", "n_row", "t1", "σ", "a.b", "a_b", "lp__"]
    column, label = 'x; } print(1) // "', "*/ reject(\"no\"); '''"
    lines = [f"`{word}` ~ Normal(0, 1)" for word in words]
    lines += [f"y ~ Normal(u[g] + {' + '.join(f'`{word}`' for word in words)} * `{column}`, 1)", "u[g] ~ Normal(0, 1)"]
    _, export = exported(hdsl.parse("\n".join(lines)), {"y": [1.0, 2.0], column: [0.5, 1.5], "g": [label, "b"]})
    assert export.source.isascii()
    assert not re.search(r"print\(|reject\(|//|\*/", export.source)
    assert label not in export.files["run.py"]
    assert f"u[{label}]" in json.loads(export.files["labels.json"])["u"]
    assert len(sampled(export, warmup=0, samples=2).variables) == len(words) + 1


@pytest.mark.engines
def test_a_folder_runs_without_hdsl(tmp_path):
    folder = tmp_path / "my model (é)"
    hdsl.parse("k ~ Binomial(n, p[g]); p[g] ~ Beta(2, 3)").compile("stan", TABLE, out=folder)
    script = "import runpy, sys; sys.modules['hdsl'] = None; runpy.run_path(sys.argv.pop())"
    printed = subprocess.run(
        [sys.executable, "-c", script, folder / "run.py"], capture_output=True, text=True, check=True
    )
    medians = dict(re.findall(r"'(p\[\w\])' +(\S+)", printed.stdout))
    assert float(medians["p[a]"]) == pytest.approx(stats.beta.median(3, 9), abs=0.015)
    assert float(medians["p[b]"]) == pytest.approx(stats.beta.median(9, 3), abs=0.015)

"""Users read their own names, and not those of the parts that hdsl samples for them."""

import re

import pytest

import hdsl

SPEC = """
    r ~ OrderedLogistic(f[g] + z[g] + a[g] + b[g] * x, cuts); cuts ~ Normal(0, 3); x ~ Normal(e[g], 1)
    f[g], e[g] ~ Normal(0, 1, ref="p"); z[g] ~ Normal(0, 1, sum=0)
    a[g], b[g] ~ MvNormal([0, 0], sd=[1, 1], corr=R); R ~ LKJ(2)
"""
TABLE = {"r": [1, 2, 3, 1, 3, 2], "g": list("pqspqs"), "x": [0, 1, 2, 1, 0, 2]}
INTERNAL = re.compile(r"_(free|raw|pair|cut|half)")


def test_a_fit_shows_no_internal_name():
    fit = hdsl.parse(SPEC).fit(TABLE, seed=1, draws=50)
    assert "collapsed e " in "\n".join(fit.posterior.readback)
    assert not INTERNAL.search("\n".join([*fit.posterior.readback, str(fit.verdict)]))


@pytest.mark.parametrize("backend", ["jags", "stan", "pymc"])
def test_in_a_program_the_specs_name_is_the_whole_value(backend):
    from hdsl.codegen import find_backend

    model = hdsl.parse(SPEC).bind(TABLE).model
    source = find_backend(backend).export(model.program, model.quantities).source
    assert not INTERNAL.search(source)
    assert re.search(r"\bz(\[j\] <-| =)[^;]*?z_sampled", source)

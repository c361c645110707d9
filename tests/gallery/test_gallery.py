"""Every spec of the gallery against its reference posterior, and on every engine."""

import pytest
from support.posteriors import GALLERY, REFERENCES, SPECS, assert_matches_reference

import hdsl

ENGINES = ["native", "jags", "stanli", "pymc"]  # CmdStan runs the same programs as stanli, after a long compile
# Too slow to run on every engine, whose densities are checked apart.
WITH_STRUCTURE = ["asthma", "commuters", "dippers", "lake", "perch", "returns", "seedlings"]


@pytest.mark.parametrize("name", sorted(REFERENCES))
def test_native_gives_the_reference_posterior(name):
    fit = hdsl.load(SPECS / f"{name}.hm").fit(seed=1, ess=2000)
    assert fit.converged, fit.verdict
    assert_matches_reference(fit, REFERENCES[name])


@pytest.mark.parametrize("name", WITH_STRUCTURE)
def test_a_spec_with_structure_converges(name):
    fit = hdsl.load(SPECS / f"{name}.hm").fit(seed=1)
    assert fit.converged, fit.verdict


@pytest.mark.engines
@pytest.mark.parametrize("backend", ["jags", "stan", "stanli", "pymc"])
@pytest.mark.parametrize("name", ["hospitals", "movies", "rats"])
def test_each_engine_gives_the_reference_posterior(name, backend):
    fit = hdsl.load(SPECS / f"{name}.hm").fit(seed=1, ess=2000, backend=backend)
    assert fit.converged, fit.verdict
    assert fit.engine.startswith("cmdstan" if backend == "stan" else backend)
    assert_matches_reference(fit, REFERENCES[name])


@pytest.mark.engines
@pytest.mark.parametrize("name", sorted(set(GALLERY) - {"raftery", *WITH_STRUCTURE}))
def test_the_engines_agree(name):
    found = hdsl.load(SPECS / f"{name}.hm").compare(backends=ENGINES, seed=1)
    assert found.verdict == "agree", found
    assert list(found.runs.columns["status"][: len(ENGINES)]) == ["counted"] * len(ENGINES)


@pytest.mark.engines
def test_a_discrete_unknown_is_right_on_jags_and_refused_by_stan():
    """The one spec that not every engine must fit: Stan has no discrete unknowns, and PyMC's N mixes too slowly."""
    model = hdsl.load(SPECS / "raftery.hm")
    with pytest.raises(hdsl.UnsupportedError, match="native"):
        model.fit(backend="stanli")
    fit = model.fit(backend="jags", seed=1, draws=2000)
    assert fit.converged, fit.verdict
    assert_matches_reference(fit, REFERENCES["raftery"])

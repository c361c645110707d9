from functools import cache

import pytest
from support.posteriors import SPECS

import hdsl


@pytest.fixture(scope="session")
def gallery():
    """A gallery spec's fit, made once."""
    return cache(lambda name, ess=1000: hdsl.load(SPECS / f"{name}.hm").fit(seed=1, ess=ess))

from functools import cache
from pathlib import Path

import pytest

import hdsl

SPECS = Path(__file__).parents[2] / "specs"
AWKWARD = [
    '<img src=x onerror="window.ran=1">',
    "</td></table><script>window.ran=1</script>",
    r"$\frac{1}{$ and $x^2$",
    "北京协和医院心血管内科第一病区",
    "مستشفى الملك فيصل",
    "Городская больница №1",
    "The Royal and Ancient Infirmary of Saint Bartholomew the Less, Eastern Wing",
    "The Royal and Ancient Infirmary of Saint Bartholomew the Less, Western Wing",
    "_bell\x07",
]


@pytest.fixture(scope="session")
def specs():
    return SPECS


@pytest.fixture(scope="session")
def fitted():
    return cache(lambda name: hdsl.load(SPECS / f"{name}.hm").fit(seed=1))


@pytest.fixture(scope="session")
def awkward():
    """Labels and names that hold markup, mathtext, other scripts and a control character."""
    model = hdsl.parse(
        "`<b>y$^$` ~ Binomial(n, p[`<i>g`])  # </pre><script>window.ran=1</script>\n"
        "p[`<i>g`] ~ Beta(mean=mu, size=`$k_{$`)\nmu ~ Beta(1, 1)\n`$k_{$` ~ Gamma(2, 0.05)",
        "<u>spec.hm",
    )
    table = {"<i>g": AWKWARD, "n": [30, 200, 45, 90, 12, 150, 66, 110, 25], "<b>y$^$": [3, 31, 2, 20, 0, 14, 9, 25, 4]}
    return model.fit(table, seed=1)


@pytest.fixture(scope="session")
def untrusted():
    fit = hdsl.load(SPECS / "hospitals.hm").fit(seed=1, draws=20)
    assert not fit.converged
    return fit

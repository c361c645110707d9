"""Equations and highlighting."""

import tomllib
from importlib.metadata import EntryPoint
from xml.etree import ElementTree

import pytest
from matplotlib.mathtext import MathTextParser
from pygments.token import Error, Keyword, Name

import hdsl
from hdsl.reporting.equations import MathMl, equations
from hdsl.reporting.lexer import HmLexer


def test_hospitals_as_latex(specs):
    assert hdsl.load(specs / "hospitals.hm").latex().splitlines() == [
        r"\begin{aligned}",
        r"  \mathrm{Deaths} &\sim \mathrm{Binomial} (\mathrm{Cases}, p [\mathrm{Hospital}]) \\",
        r"  p [\mathrm{Hospital}] &\sim \mathrm{Beta} (\mu \cdot \eta, (1 - \mu) \cdot \eta) \\",
        r"  \mu &\sim \mathrm{Beta} (1, 1) \\",
        r"  \mathrm{log} (\eta) &\sim \mathrm{Logistic} (\mathrm{log} (100), 1)",
        r"\end{aligned}",
    ]


@pytest.mark.parametrize(
    ("written", "typeset"),
    [
        ("a - (b - c)", "a - (b - c)"),
        ("-a^2", "- a^{2}"),
        ("(-a)^2", "(- a)^{2}"),
        ("(a^b)^c", "(a^{b})^{c}"),
        ("(a / b)^2", r"\left(\frac{a}{b}\right)^{2}"),
        ("(a + b) / sqrt(c)", r"\frac{a + b}{\sqrt{c}}"),
        ("a * (b > 1)", r"a \cdot (b > 1)"),
        ("1e-3^2", r"(1 \times 10^{-3})^{2}"),
        ("tau_a + b0", r"\tau_{a} + b_{0}"),
        ("mu0 + mu_0", r"\mathrm{mu0} + \mathrm{mu\_0}"),
        (r"`\input{x} 5% $&#`", r"\mathrm{\backslash{}input\{x\}\ 5\%\ \$\&\#}"),
    ],
)
def test_expressions_keep_their_meaning(written, typeset):
    assert hdsl.parse(f"z = {written}; y ~ Normal(z, 1)").latex().splitlines()[1] == f"  z &= {typeset} \\\\"


def test_every_spec_typesets_and_highlights(specs):
    for path in specs.glob("*.hm"):
        model = hdsl.load(path)
        lines = model.latex().splitlines()[1:-1]
        for line in lines:
            assert MathTextParser("path").parse(f"${line.removesuffix(r'\\').replace('&', '')}$").width > 0
        assert len(ElementTree.fromstring(equations(model.spec, MathMl()))) == len(lines)
        tokens = list(HmLexer().get_tokens(model.spec.source.text))
        assert not [text for kind, text in tokens if kind is Error]
        distributions = {line.distribution.name for line in model.spec.stochastics.values()}
        assert {text for kind, text in tokens if kind is Name.Class} == distributions


def test_an_overridden_constant_shows_its_new_value():
    spec = hdsl.parse("k = 5.5; y ~ Normal(k, 1)").spec
    numbers = [node.text for node in ElementTree.fromstring(equations(spec, MathMl(), {"k": 7})).iter("mn")]
    assert numbers == ["7", "1"]


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ('data "a.csv" by g where not missing(x) and y in [1] exact', "data by where not and in exact"),
        ('data "a.csv" missing ["-9"]', "data missing"),
        ("new d ~ Normal(mu, 1)  # and more", "new"),
        ("data ~ Normal(new + mean(y, by=g), `a or b` + renew * index)", ""),
    ],
)
def test_a_word_is_a_keyword_only_where_one_can_stand(text, keywords):
    assert [word for kind, word in HmLexer().get_tokens(text) if kind is Keyword] == keywords.split()


def test_pygments_is_told_of_the_lexer(specs):
    points = tomllib.loads((specs.parent / "pyproject.toml").read_text())["project"]["entry-points"]["pygments.lexers"]
    assert EntryPoint("hm", points["hm"], "pygments.lexers").load() is HmLexer

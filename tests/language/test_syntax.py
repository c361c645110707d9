import pytest
from hypothesis import given
from hypothesis import strategies as st

import hdsl
from hdsl.syntax import parse_question, parse_spec, tree, unparse

NOWHERE = parse_question("0").span


def lines(text):
    return parse_spec(text, "spec")[1]


def test_statements_end_at_newlines_and_semicolons_but_not_in_brackets_or_after_operators():
    spread = "a = 1 +  # carried on\n 2\r\nb ~ Normal(\n 0,\n 1,\n); c ~\n Flat()"
    assert lines(spread) == lines("a = 1 + 2\nb ~ Normal(0, 1)\nc ~ Flat()")


@pytest.mark.parametrize(
    "word", ["data", "new", "where", "by", "exact", "missing", "in", "and", "not", "μ", "a.b", "वर्ष"]
)
def test_no_word_is_reserved(word):
    (line,) = lines(f"{word} ~ Normal(2 * {word}, 1)")
    assert line.left == (tree.Name(NOWHERE, word),)


def test_a_data_line_keeps_its_clauses():
    (line,) = lines(r'data "C:\new\t.csv" by g where not missing(x) and h != "a" exact missing ["", -999]')
    assert (line.path, line.exact, line.missing) == (r"C:\new\t.csv", True, ("", "-999"))
    assert unparse(line.where) == 'not missing(x) and h != "a"'


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("y ~ dnorm(mu, tau)", "Normal(mu, precision=tau)"),
        ("y ~ dbin(p, n)", "Binomial(n, p)"),
        ("y ~ normal(0, 1)", "did you mean Normal"),
        ("a <- 3", "write = in place of <-"),
        ("for (i in 1:N) {", "no loops"),
        ("y ~ x + (1|g)", "a[g] ~ Normal(0, tau)"),
        ("y ~ a + b", "must be a distribution"),
        ("data “a.csv”", "plain quotes"),
        ("y ~ Normal(−1, 1)", "plain -"),
        ("s ~ Normal(0, 1) T(0,)", "lower=0"),
        ("z = 0 < x < 1", "cannot be chained"),
        ("y ~ Normal(2 x, 1)", "write * to multiply"),
        ("y ~ Normal(a, 1\na ~ Normal(0, 1)", "1:11: error: this ( is never closed"),
        ("y ~ Normal(0, sigma=1)", "no argument 'sigma'"),
        ("y ~ Normal(0, 1, precision=2)", "does not take these arguments"),
        ("y ~ Beta(0.2, size=3)", "Beta(mean=..., size=...)"),
        ("y ~ Normal(ilogit(x), 1)", "inv_logit"),
        ("a ~ Normal(b, 1); b ~ Normal(a, 1)", "cycle"),
        ("mu[g] ~ Normal(mu, 1)", "second name"),
        ("sqrt(x) ~ Normal(0, 1)", "cannot be a left side"),
        ("# nothing", "no ~ statement"),
        pytest.param("a = " + "(" * 500 + "1" + ")" * 500, "the limit", id="deep"),
        pytest.param("#" * 200_000, "the limit", id="long"),
    ],
)
def test_a_mistake_is_met_with_its_fix(text, advice):
    with pytest.raises(hdsl.SpecError) as caught:
        hdsl.parse(text)
    assert advice in str(caught.value)


def test_an_error_marks_its_place():
    with pytest.raises(hdsl.SpecError) as caught:
        hdsl.parse("y ~ Normal(t[g], 1)\nt[g] ~ Normal(0, tua)\ntau = 2", "m.hm").check({"y": [1], "g": [1]})
    assert str(caught.value) == (
        "m.hm:2:18: error: unknown name 'tua'\n"
        "  2 | t[g] ~ Normal(0, tua)\n"
        "    |                  ^^^\n"
        "  fix: did you mean 'tau'?"
    )


@pytest.mark.parametrize("text", ["a <- 1\ny ~ Normal(0 1)\nb ~ $", "a ~ dnorm(0, 1)\nb = foo(1)\nc ~ Normal(1)"])
def test_all_problems_are_reported_at_once(text):
    with pytest.raises(hdsl.SpecError) as caught:
        hdsl.parse(text)
    assert [problem.place.line for problem in caught.value.problems] == [1, 2, 3]


names = st.sampled_from(["a", "x.y", "μ", "two words", "data", "not", "in", "1st"]).map(lambda n: tree.Name(NOWHERE, n))
leaves = st.one_of(
    names,
    st.sampled_from(["0", "01", "2.5", "1e-3"]).map(lambda text: tree.Number(NOWHERE, text)),
    st.sampled_from(["", "a b", 'q"q', "it's", "a\\b", "#;"]).map(lambda text: tree.String(NOWHERE, text)),
)


def grown(parts):
    some = st.lists(parts, min_size=1, max_size=3).map(tuple)
    return st.one_of(
        st.builds(
            tree.Operation, st.just(NOWHERE), st.sampled_from(sorted(tree.OPERATORS.values())), st.tuples(parts, parts)
        ),
        st.builds(tree.Operation, st.just(NOWHERE), st.sampled_from(["neg", "not"]), st.tuples(parts)),
        st.builds(tree.Subscript, st.just(NOWHERE), parts, some),
        st.builds(tree.ListOf, st.just(NOWHERE), some),
        st.builds(tree.Call, st.just(NOWHERE), names, some, st.lists(st.tuples(names, parts), max_size=1).map(tuple)),
    )


expressions = st.recursive(leaves, grown, max_leaves=10)


@given(expressions, expressions, names)
def test_printing_and_parsing_is_the_identity(first, second, name):
    spec = (
        tree.DataLine(NOWHERE, "a b.csv", first, (name,), True, ("NA",)),
        tree.StochasticLine(NOWHERE, (name, first), second, True),
        tree.DefinitionLine(NOWHERE, name, second),
    )
    a, b, key = map(unparse, (first, second, name))
    assert lines(f'data "a b.csv" by {key} where {a} exact missing ["NA"]\nnew {key}, {a} ~ {b}\n{key} = {b}') == spec

"""Text that is compared, and labels that are given for prediction."""

import re

import pytest

import hdsl
from hdsl.expr import evaluate

AGREE = 'agreed = answer == "Yes"; agreed ~ Bernoulli(p); p ~ Beta(1, 1)'
PLACES = ["Mill Lane", "Zürich", "Quayside", "St. Ann's", "Ward 11", "1-11", "B12", "A", "Gambia", "symptomatic"]


@pytest.fixture
def responses(tmp_path):
    """The values of a spec's response, for a file with these lines."""

    def responses(lines, spec=AGREE, clauses=""):
        (tmp_path / "data.csv").write_text("\n".join(lines), encoding="utf-8")
        model = hdsl.parse(f'data "data.csv" {clauses}\n{spec}').bind(tmp_path / "data.csv").model
        return [None if value != value else value for value in evaluate(model.responses[0].value).tolist()]

    return responses


@pytest.mark.parametrize("cell", ["yes", "Ｙｅｓ", "Yеs", "Υes", "Yes.", "Y es"])
@pytest.mark.parametrize("test", ['answer == "Yes"', '"Yes" != answer', 'answer in ["Yes", "No"]', "answer == k"])
@pytest.mark.parametrize("filtered", [False, True])
def test_another_spelling_of_the_compared_label_is_refused(responses, cell, test, filtered):
    spec = f'k = "Yes"; z = {"y" if filtered else test}; z ~ Bernoulli(p); p ~ Beta(1, 1)'
    lines, where = ["answer,y", "Yes,1", "No,0", f"{cell},1"], f"where {test}" if filtered else ""
    with pytest.raises(hdsl.DataError, match=re.escape(cell)):
        responses(lines, spec, where)
    assert responses(lines, spec, f"{where} exact")


@pytest.mark.parametrize("cell", ["Y\u200bes", "\u200eYes", "Ye\xads", "Yes\u2060", "\u3000Yes"])
def test_what_prints_alike_is_alike(responses, cell):
    assert responses(["answer", "No", cell]) == [0, 1]


@pytest.mark.parametrize("cell", ["n/a", "NULL", "null", "#N/A", "nan", "<NA>", ".", "N.A."])
def test_a_word_for_missing_is_no_answer(responses, cell):
    assert responses(["answer", "Yes", cell, "No"]) == [1, None, 0]


@pytest.mark.parametrize("cell", ["?", "-", "(blank)", "Missing"])
def test_each_fix_for_a_doubtful_answer_does_what_it_says(responses, cell):
    lines = ["answer", "Yes", cell, "No", "NA"]
    with pytest.raises(hdsl.DataError, match=r"data.csv:3") as caught:
        responses(lines)
    as_missing, as_answer = re.findall("`(.*?)`", str(caught.value))
    assert responses(lines, clauses=as_missing) == [1, None, 0, None]
    assert responses(lines, clauses=as_answer) == [1, 0, 0, None]
    assert responses(lines[:-1], clauses=f'where answer != "{cell}"') == [1, 0]


@pytest.mark.parametrize("cell", ["None", "Don't know", "I would rather not say", "Yes and no", "Na", "Yet"])
def test_a_true_third_answer_runs(responses, cell):
    assert responses(["id,answer", f"r1,{cell}", "r2,Yes", "r3,No", "r4,Yes"]) == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "headings",
    [[",Response"], [",Would you come again?"], ["Respondent,Please tell us"], ["Who,Q4 again", 'x,"{""Id"":""Q4""}"']],
)
def test_rows_of_a_survey_header_are_refused_with_the_way_to_skip_them(responses, headings):
    lines = ["id,answer", *headings, "r1,Yes", "r2,No", "r3,Yes"]
    with pytest.raises(hdsl.DataError, match=r"data.csv:2.*header") as caught:
        responses(lines)
    assert responses(lines, clauses=re.search(r"where row > \d", str(caught.value))[0]) == [1, 0, 1]


def test_a_filter_that_keeps_a_heading_is_refused(responses):
    lines, spec = ["answer,y", "Would you come again?,", "Yes,1", "No,0"], "y ~ Bernoulli(p); p ~ Beta(1, 1)"
    assert responses(lines, spec, 'where answer == "Yes"') == [1]
    with pytest.raises(hdsl.DataError, match="header"):
        responses(lines, spec, 'where answer != "No"')


def test_a_column_of_questions_is_data(responses):
    lines = ["answer", "Do you ski?", "Do you row?", "Yes", "Do you run?"]
    assert responses(lines) == [0, 0, 1, 0]


def test_two_columns(responses):
    spec = "same = a == b; same ~ Bernoulli(p); p ~ Beta(1, 1)"
    assert responses(["a,b", "Mill Lane,Mill\xa0Lane", "x,n/a", "x,z"], spec) == [1, None, 0]
    with pytest.raises(hdsl.DataError, match=r"data.csv:3.*'B12' and 'Ｂ12'"):
        responses(["a,b", "x,z", "B12,Ｂ12"], spec)


def test_greek_small_letters_are_not_latin_ones():
    table = {"g": ["mg", "μg", "b", "β"], "y": [1, 2, 3, 4]}
    assert "g has 4 levels" in str(hdsl.parse("y ~ Normal(a[g], 1); a[g] ~ Normal(0, 1)").check(table))


@pytest.fixture(scope="module")
def fit():
    spec = 'k = "warm"; y ~ Normal(a[g] + 20 * (t == k) + (g == "A") + (u == t), se); a[g] ~ Normal(50, 1)'
    return hdsl.parse(spec).fit(
        {"g": PLACES, "t": ["cold", "warm"] * 5, "u": ["hot"] * 10, "y": [45, 65] * 5, "se": [0.1] * 10}, seed=1
    )


def predicted(fit, **row):
    return fit.predict({"t": "cold", "u": "hot"} | row, new_levels=True, expected=True)["median"].item()


@pytest.mark.parametrize(
    "label", ["mill-lane", "Mill_Lane", "Zurich", "Quaysdie", "Quayide", "St Anns", "Ward11", "В12", "Ｂ１２"]
)
def test_a_near_spelling_is_never_a_new_level(fit, label):
    with pytest.raises(hdsl.DataError, match=label):
        predicted(fit, g=label)


@pytest.mark.parametrize("label", ["Ward 1", "Ward 12", "11-1", "111", "B21", "A-", "A+", "Zambia", "asymptomatic"])
def test_a_true_new_level_runs(fit, label):
    assert predicted(fit, g=label) == pytest.approx(50, abs=0.2)


@pytest.mark.parametrize("row", [{"t": "mild"}, {"u": "hto"}])
def test_a_compared_column_takes_no_new_value(fit, row):
    with pytest.raises(hdsl.DataError, match="only compared"):
        predicted(fit, g="new", **row)


def test_a_mean_needs_only_what_it_reads(fit):
    assert predicted(fit, g="Mill\xa0Lane") == pytest.approx((4500 + 50) / 101, abs=0.02)
    with pytest.raises(hdsl.DataError, match="se is missing"):
        fit.predict({"g": "A", "t": "cold", "u": "hot"})
    logged = hdsl.parse("log(y) ~ Normal(m, se); m ~ Normal(0, 1)").fit({"y": [1, 2], "se": [1, 2], "m2": [0, 0]})
    with pytest.raises(hdsl.DataError, match="se is missing"):
        logged.predict({"y": [None]}, expected=True)

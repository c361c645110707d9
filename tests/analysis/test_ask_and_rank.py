import json

import numpy as np
import pytest
from support.posteriors import LIMIT, REFERENCES, SPECS

import hdsl
from hdsl.simulation import blocks

ASKED = sorted(name for name, known in REFERENCES.items() if any(q.startswith("P(") for q in known.get("answers", {})))


@pytest.mark.parametrize("name", ASKED)
def test_probabilities_match_the_references_within_their_own_error(gallery, name):
    known = {text: value for text, value in REFERENCES[name]["answers"].items() if text.startswith("P(")}
    answers, reference_ess = gallery(name).ask(*known), REFERENCES[name]["reference_ess"] or np.inf
    for text, value in known.items():
        error = np.sqrt(answers.mcse[text] ** 2 + value * (1 - value) / reference_ess)
        assert abs(answers.probability[text] - value) < LIMIT * error, text


def test_means_match_the_reference(gallery):
    for text in ("alpha", "p[1]"):
        row = gallery("threes").ask(text).loc[text]
        known = REFERENCES["threes"]["answers"][f"posterior mean of {text}"]
        assert abs(row["mean"] - known) < LIMIT * row.sd / np.sqrt(row.ess_bulk)


def test_the_monte_carlo_error_is_the_spread_between_runs():
    model = hdsl.load(SPECS / "tennis.hm")
    name = model.fit(seed=0).summary().index[0]
    middle = model.fit(seed=0).summary().loc[name, "median"]
    answers = [model.fit(seed=seed, draws=200).ask(f"P({name} > {middle})").iloc[0] for seed in range(30)]
    ratio = np.std([row.probability for row in answers]) / np.mean([row.mcse for row in answers])
    assert 0.6 < ratio < 1.5


def test_an_event_that_never_happened_still_has_an_error(gallery):
    row = gallery("hospitals").ask("P(mu > 0.9)").iloc[0]
    assert row.probability == 0 and 0 < row.mcse < 0.002


def test_answers_do_not_depend_on_the_size_of_a_block(gallery, monkeypatch):
    fit = gallery("hospitals")
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 1)
    p, mu = fit["p"].values, fit["mu"].values[..., None]
    assert fit.ask("P(p > mu)").probability.tolist() == pytest.approx((p > mu).mean(axis=(0, 1)))
    lowest = (p == p.min(axis=2, keepdims=True)).mean(axis=(0, 1))
    assert fit.ask("P(rank(p) == 1)").probability.tolist() == pytest.approx(lowest)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ("P(mu)", "needs a condition"),
        ("P(log(mu - 0.07) > -5)", "not a number"),
        ("sqrt(mu - 0.07)", "not a number"),
        ('P(p["Belleview Hospital Center"] > mu)', "Bellevue"),
        ("P(mu > 0) + 1", "whole question"),
        ("etta", "did you mean 'eta'"),
    ],
)
def test_bad_questions(gallery, question, words):
    with pytest.raises(hdsl.HdslError, match=words):
        gallery("hospitals").ask(question)


def test_league_table(gallery):
    fit = gallery("hospitals", 4000)
    table, chances, above = (fit.rank("p", show=kind) for kind in ("table", "distribution", "pairwise"))
    assert table.p_lowest["Bellevue Hospital Center"] == pytest.approx(0.249, abs=0.03)
    columbia, cornell = "NYP Hospital - Columbia Presbyterian Center", "NYP Hospital - New York Weill Cornell Center"
    assert above.loc[columbia, f"> {cornell}"] == pytest.approx(0.770, abs=0.03)
    assert np.allclose(chances.sum(axis=0), 1) and np.allclose(chances.sum(axis=1), 1)
    assert np.allclose(chances @ np.arange(1, 14), table.mean_rank) and table.mean_rank.is_monotonic_increasing
    assert np.allclose(1 + above.sum(axis=1), table.mean_rank)
    assert np.allclose(chances["13"], table.p_highest)
    assert np.allclose(table["median"], fit.summary("p")["median"][[f"p[{level}]" for level in table.index]])


def test_tied_levels_share_their_ranks(gallery):
    assert np.allclose(gallery("hospitals").rank("max(p, 0.9)").p_lowest, 1 / 13, atol=0.03)


def test_only_levels_can_be_ranked(gallery):
    with pytest.raises(hdsl.HdslError, match="rank one of p"):
        gallery("hospitals").rank("mu")


@pytest.mark.parametrize("command", [["ask", "P(mu > 0.07)"], ["rank", "p"], ["pooling", "p"], ["ppc"]])
def test_an_answer_from_an_untrusted_fit_exits_3(cli, command):
    status, out, err = cli(command[0], SPECS / "hospitals.hm", *command[1:], "--draws", 30, "--format", "json")
    assert status == 3 and json.loads(out) and "NOT TO BE TRUSTED" in err

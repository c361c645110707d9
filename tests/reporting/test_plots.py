import warnings
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy import stats

import hdsl
from hdsl.reporting.canvas import Picture, finished, rendered
from hdsl.reporting.plots.chains import autocorrelation
from hdsl.reporting.plots.kinds import predictive_check

KINDS = ["data", "intervals", "shrinkage", "density", "pairs", "ranks", "trace", "ppc"]


def line(axes, label):
    (found,) = [line for line in axes.lines if line.get_label() == label]
    return found.get_data()


def level_labels(axes):
    return [label.get_text().replace("\n", " ") for label in axes.get_yticklabels()]


def assert_legible(figure):
    """Nothing runs off the figure, and no tick label covers its neighbour."""
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "Glyph")
        FigureCanvasAgg(figure).draw()
        drawn, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.02)
        assert page.count_contains(drawn.corners()) == 4
        for axis in (axis for axes in figure.axes if axes.axison for axis in (axes.xaxis, axes.yaxis)):
            low, high = sorted(axis.get_view_interval())
            ticks = [
                tick for tick in axis.get_major_ticks(len(axis.get_majorticklocs())) if low <= tick.get_loc() <= high
            ]
            boxes = [tick.label1.get_window_extent() for tick in ticks if tick.label1.get_visible()]
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2)), axis.get_label_text()


@pytest.fixture(scope="module", params=[2, 5000])
def sized(request, specs):
    rng, count = np.random.default_rng(0), request.param
    cases = rng.integers(5, 300, count)
    table = {
        "Hospital": [f"H{n}" for n in range(count)],
        "Cases": cases,
        "Deaths": rng.binomial(cases, rng.beta(8, 90, count)),
    }
    return hdsl.load(specs / "hospitals.hm").fit(table, seed=1, draws=150)


@pytest.mark.parametrize("kind", ["data", "intervals", "shrinkage", "ranks"])
def test_few_levels_and_many(sized, kind):
    figure = sized.plot(kind)
    assert_legible(figure)
    assert figure.get_figheight() < 9 and len(rendered(figure, "svg")) < 700_000


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_labels_stay_text_and_matplotlib_is_left_alone(awkward, kind):
    settings = repr(matplotlib.rcParams)
    figure = awkward.plot(kind)
    assert isinstance(figure, Figure) and figure.canvas.manager is None
    assert_legible(figure)
    texts = [
        node.text for node in ElementTree.fromstring(rendered(figure, "svg")).iter("{http://www.w3.org/2000/svg}text")
    ]
    if kind in ("data", "intervals", "shrinkage", "ranks"):
        assert r"$\frac{1}{$ and $x^2$" in texts and "Городская больница №1" in texts
        assert len(set(level_labels(figure.axes[0]))) == 9
    else:
        assert any("$k_{$" in text or "<b>y$^$" in text for text in texts)
    assert repr(matplotlib.rcParams) == settings


def test_intervals_are_the_sorted_quantiles_of_the_draws(fitted):
    fit = fitted("hospitals")
    (axes,) = fit.plot("intervals", "p", interval=0.5).axes
    expected = fit["p"].sel(Hospital=level_labels(axes)).quantile([0.25, 0.5, 0.75], ("chain", "draw")).values
    assert np.allclose(np.array(axes.collections[0].get_segments())[..., 0].T, expected[[0, 2]])
    assert np.allclose(axes.lines[0].get_xdata(), expected[1]) and (np.diff(expected[1]) > 0).all()


def test_data_and_shrinkage_start_from_the_raw_rates(fitted, specs):
    table = pl.read_csv(specs / "data" / "hospitals.csv")
    rates = dict(zip(table["Hospital"], table["Deaths"] / table["Cases"], strict=True))
    cases = dict(zip(table["Hospital"], table["Cases"], strict=True))
    by_level, by_size = fitted("hospitals").plot("shrinkage").axes
    for axes, label in ((fitted("hospitals").plot("data").axes[0], "observed"), (by_level, "separate")):
        x, y = line(axes, label)
        assert np.allclose(x, [rates[level_labels(axes)[int(at)]] for at in y], atol=1e-5)
    assert list(line(by_size, "separate")[0]) == [cases[label] for label in level_labels(by_level)]


def test_ranks_are_the_shares_of_the_draws(fitted):
    fit = fitted("hospitals")
    axes = fit.plot("ranks").axes[0]
    ranks = stats.rankdata(fit["p"].sel(Hospital=level_labels(axes)).values.reshape(-1, 13), axis=1)
    assert np.allclose(axes.images[0].get_array(), (ranks[..., None] == np.arange(1, 14)).mean(axis=0))


def test_density_matches_the_conjugate_posterior_and_its_prior():
    fit = hdsl.parse("y ~ Binomial(n, p); p ~ Beta(4, 6)").fit({"y": [7], "n": [12]}, seed=1, draws=10_000)
    axes = fit.plot("density").axes[-1]
    for label, law in (("posterior", stats.beta(11, 11)), ("prior", stats.beta(4, 6))):
        x, y = line(axes, label)
        assert np.allclose(y, law.pdf(x), atol=0.13)


def test_a_heavy_tail_gets_a_log_axis_and_the_density_of_its_log(fitted):
    axes = fitted("hospitals").plot("density", "eta").axes[-1]
    x, y = line(axes, "prior")
    assert axes.get_xscale() == "log"
    assert np.allclose(y[10:], stats.logistic(np.log(100)).pdf(np.log(x[10:])), atol=0.012)


def test_an_improper_prior_is_not_drawn(fitted):
    figure = fitted("rats").plot("density", "a / (a + b)")
    assert "prior" not in [line.get_label() for line in figure.axes[-1].lines]
    assert "No prior is drawn" in figure.get_supxlabel()


def test_autocorrelation_of_an_autoregression():
    from scipy.signal import lfilter

    series = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(2, 50_000)))
    assert np.allclose(autocorrelation(series), 0.8 ** np.arange(31), atol=0.03)


def test_ppc_draws_the_datas_own_distribution(fitted, specs):
    deaths = pl.read_csv(specs / "data" / "hospitals.csv")["Deaths"].to_numpy()
    curve, statistic = fitted("hospitals").plot("ppc", "max(Deaths)").axes
    x, y = line(curve, "data")
    assert np.allclose(y, stats.ecdf(deaths).cdf.evaluate(x))
    assert statistic.lines[0].get_xdata()[0] == deaths.max()


def test_ppc_shows_the_replicates_that_the_table_counts(fitted):
    fit = fitted("hospitals")
    assert np.array_equal(predictive_check(fit.posterior, (), 0.9).table.columns["p_below"], fit.ppc()["p_below"])


def test_another_font_supplies_what_the_first_lacks():
    figure = Picture()
    text = figure.text(0, 0, "a \N{MATHEMATICAL SCRIPT CAPITAL A}")  # in the STIX fonts that come with Matplotlib
    assert finished(figure).undrawable == "" and len(text.get_fontfamily()) == 3
    with warnings.catch_warnings(action="error"):
        FigureCanvasAgg(figure).draw()
    text.set_text("\U000dfff0")  # unassigned
    assert finished(figure).undrawable == "\U000dfff0"


def test_a_doubtful_fit_says_so_on_its_figures(fitted, untrusted):
    assert "NOT TO BE TRUSTED" in untrusted.plot("intervals").get_suptitle()
    assert "NOT TO BE TRUSTED" not in fitted("hospitals").plot("intervals").get_suptitle()


@pytest.mark.engines
def test_compare_overlays_the_backends(fitted):
    figure = fitted("hospitals").plot("compare", "mu", backends=["native", "jags"])
    assert [line.get_label() for line in figure.axes[-1].lines][:2] == ["native", "jags"]
    assert figure.get_suptitle() == "Backends compared: agree"
    assert_legible(figure)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["interval"], "did you mean intervals"),
        (["intervals", "mu"], "needs an estimate with levels"),
        (["intervals", "p", "mu"], "one effect"),
        (["density", "p"], "has 13 values"),
        (["density", "log(mu - 0.07)"], "not a finite number"),
        (["density", "etta"], "did you mean 'eta'"),
        (["pairs", "mu"], "two single values"),
        (["data", "Hospitl"], "did you mean 'Hospital'"),
    ],
)
def test_mistakes_are_explained(fitted, arguments, message):
    with pytest.raises(hdsl.HdslError, match=message):
        fitted("hospitals").plot(*arguments)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "residuals") for name in ("cbpp", "censored", "ordinal", "two_tables", "ar1", "radon")),
        *[("cbpp", "calibration"), ("radon", "coefficients"), ("birds", "forest")],
    ],
)
def test_checks_and_estimates_are_legible(fitted, name, kind):
    assert_legible(fitted(name).plot(kind))


@pytest.mark.parametrize("call", [("residuals",), ("calibration",), ("coefficients", "p"), ("forest", "p")])
def test_checks_and_estimates_keep_labels_as_text(awkward, call):
    assert_legible(figure := awkward.plot(*call))
    assert b"<script" not in rendered(figure, "svg")


@pytest.mark.parametrize(("name", "shown"), [("sleepstudy", ["mu_b"]), ("ordinal", ["b_contact", "b_warm"])])
def test_coefficients_leave_out_intercepts_and_cut_points(fitted, name, shown):
    (axes,) = fitted(name).plot("coefficients").axes
    assert level_labels(axes) == shown
    assert np.allclose(axes.lines[-1].get_xdata(), fitted(name).summary(shown[::-1])["median"])


STUDIES = {"study": list("ABCDE"), "y": np.array([2.0, -1, 4, 0.5, 3]), "se": np.array([1, 2, 1.5, 0.7, 3])}


@pytest.mark.parametrize(
    "lines",
    [
        "y ~ Normal(theta[study], se); theta[study] ~ Normal(mu, tau)",
        "y ~ Normal(mu + tau * z[study], se); z[study] ~ Normal(0, 1)",
        "y ~ Normal(mu, sqrt(se^2 + tau^2))",
    ],
)
def test_a_forest_matches_the_inverse_variance_formulae(lines):
    fit = hdsl.parse(f"{lines}; mu ~ Normal(0, 100); tau ~ Uniform(1.999, 2.001)").fit(STUDIES, seed=1, ess=8000)
    each, below = fit.plot("forest").axes
    weights, reach = 1 / (STUDIES["se"] ** 2 + 4), stats.norm.ppf(0.95) * np.array([-1, 1])
    centre, variance = np.average(STUDIES["y"], weights=weights), 1 / weights.sum()
    assert np.allclose(each.collections[0].get_segments()[1][:, 0], -1 + 2 * reach)
    assert np.allclose(below.patches[0].get_xy()[[0, 2], 0], centre + reach * variance**0.5, atol=0.1)
    assert np.allclose(below.collections[0].get_segments()[0][:, 0], centre + reach * (variance + 4) ** 0.5, atol=0.2)


def test_a_forest_refuses_moderators():
    fit = hdsl.parse("y ~ Normal(mu + b * se, se); mu, b ~ Normal(0, 10)").fit(STUDIES, seed=1)
    with pytest.raises(hdsl.UsageError, match="no one pooled value"):
        fit.plot("forest")


@pytest.mark.parametrize("kind", ["forest", "calibration", "coefficients"])
def test_a_plot_that_does_not_suit_the_model_is_refused(fitted, kind):
    with pytest.raises(hdsl.UsageError):
        fitted("schools").plot(kind)


@pytest.mark.parametrize("bend", [0, 1])
def test_calibration_fails_only_for_a_wrong_model(bend):
    rng, g = np.random.default_rng(0), np.arange(900) // 3
    x = rng.normal(size=900)
    y = 1 * (rng.logistic(x + bend * (x**2 - 1) + (1 - bend) * rng.normal(0, 1.5, 300)[g]) > 0)
    effect = "))" if bend else " + u[g])); u[g] ~ Normal(0, t); t ~ HalfNormal(2)"
    model = hdsl.parse(f"y ~ Bernoulli(inv_logit(a + b * x{effect}; a, b ~ Normal(0, 3)")
    (axes,) = model.fit({"x": x, "g": g, "y": y}, seed=1, ess=200).plot("calibration").axes
    (lower, upper), observed = np.array(axes.collections[0].get_segments())[..., 1].T, line(axes, "data")[1]
    assert observed.mean() == pytest.approx(y.mean(), abs=0.01)
    outside = ((observed < lower) | (observed > upper)).sum()
    assert outside >= 4 if bend else outside == 0


def test_residuals_show_a_matrix_s_columns_and_kept_ones():
    rng = np.random.default_rng(0)
    table = {name: rng.normal(size=60) for name in ("y", "x", "kept", "lost")} | {"f": ["a", "b"] * 30}
    fit = hdsl.parse("y ~ Normal(X @ b, 1); X = terms(x + f); b[X] ~ Normal(0, 2); z = 2 * x").fit(
        table, seed=1, keep=["kept"]
    )
    assert [axes.get_xlabel() for axes in fit.plot("residuals").axes[2:]] == ["fitted y", "x", "f"]
    assert np.allclose(np.sort(fit.plot("residuals", "kept").axes[-1].lines[0].get_xdata()), np.sort(table["kept"]))
    assert np.allclose(np.sort(fit.plot("residuals", "z").axes[-1].lines[0].get_xdata()), np.sort(2 * table["x"]))
    with pytest.raises(hdsl.UsageError, match="no column 'lost'"):
        fit.plot("residuals", "lost")


def test_residuals_show_a_group_level_predictor(fitted):
    assert [axes.get_xlabel() for axes in fitted("radon").plot("residuals").axes[3:]] == ["floor", "uranium"]

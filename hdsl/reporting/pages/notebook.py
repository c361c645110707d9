"""How a model and a fit show themselves in a notebook. Neither reads a file or draws a figure."""

from hdsl.errors import printable
from hdsl.reporting.formats import interval_titles
from hdsl.reporting.pages.markup import highlighted, render, table_of, typeset
from hdsl.results import Posterior
from hdsl.results.summary import DEFAULT_INTERVAL, summarise
from hdsl.semantics import Spec

ROWS = 30


def model_html(spec: Spec) -> str:
    return render("model.html.jinja", equations=typeset(spec), source=highlighted(spec.source.text, "spec.hm"))


def fit_html(posterior: Posterior) -> str:
    return render(
        "fit.html.jinja",
        trusted=posterior.verdict.trusted,
        verdict=[printable(line.strip()) for line in str(posterior.verdict).split("\n")],
        readback=list(map(printable, posterior.readback)),
        summary=table_of(summarise(posterior.draws), interval_titles(DEFAULT_INTERVAL), ROWS),
    )

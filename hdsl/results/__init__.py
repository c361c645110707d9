"""Raw draws to a posterior in the user's names: running until enough, the verdict, summaries, and saved fits."""

from hdsl.results.grid import Grid
from hdsl.results.options import Options
from hdsl.results.posterior import ModelDraws, Posterior, Run
from hdsl.results.verdict import Verdict

__all__ = ["Grid", "ModelDraws", "Options", "Posterior", "Run", "Verdict"]

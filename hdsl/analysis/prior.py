"""Draws of the unknowns from their priors."""

from collections.abc import Sequence

import numpy as np

from hdsl.binding import Binding
from hdsl.errors import SpecError
from hdsl.ir import Unknown, shown
from hdsl.results import ModelDraws
from hdsl.simulation import run_deferring


def require_drawable(unknowns: Sequence[Unknown]) -> None:
    for unknown in unknowns:
        if unknown.law.family.draw is None:
            cause = f"{shown(unknown.name)} cannot be drawn from its prior, which is Flat or a Density"
            raise SpecError(cause, fix="give it a named, proper distribution; `simulate` can also fix it with --set")


def prior_draws(binding: Binding, count: int, rng: np.random.Generator) -> ModelDraws:
    unknowns = (*binding.model.program.unknowns, *binding.model.predictions)
    require_drawable(unknowns)
    return ModelDraws(binding, run_deferring(unknowns, {}, (1, count), rng))

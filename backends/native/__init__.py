"""The embedded engine. It needs only NumPy and SciPy, compiles nothing, and chooses a method by structure."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hdsl.codegen import Backend, Sampler, Settings
from hdsl.density import Survey, survey
from hdsl.density.latent import linear_model
from hdsl.density.modes import is_whitened
from hdsl.density.tuning import FEW
from hdsl.ir import Capabilities, Program

from .independence import Independence

LARGE = 1000  # rows and levels, from which another core repays starting a process
WHITE_LARGE = 12_000  # the same for a whitened posterior, in array elements for one density


class Native(Backend):
    name = "native"
    capabilities = Capabilities(
        discrete_unknowns=True, factorises=True, coefficients=10, crossed_normals=True, whitens=True
    )

    def engine(self) -> str:
        return f"numpy {np.__version__}"

    def start(self, program: Program, settings: Settings) -> Sampler:
        searched = "survey" in program.memo and survey(program).search
        if program.size > FEW and not searched and (linear := linear_model(program)):
            from .gibbs import Gibbs
            from .gram import Gram

            return _in_groups(partial(Gibbs, linear, Gram(linear)), program, settings)
        found = survey(program)
        fast = None if settings.caution else Independence.earned(found, settings, _general)
        return fast or _general(found, settings)


def _general(found: Survey, settings: Settings) -> Sampler:
    from .ensemble import Ensemble
    from .hamiltonian import Hamiltonian

    sampler = Hamiltonian if found.particles is None else Ensemble
    return _in_groups(partial(sampler, found), found.density.program, settings)


def _in_groups(start: Callable[[Settings], Sampler], program: Program, settings: Settings) -> Sampler:
    from .groups import ChainGroups

    is_large = program.elements >= LARGE and not (is_whitened(program) and survey(program).density.cost < WHITE_LARGE)
    return ChainGroups(start, settings) if settings.chains > 1 and is_large else start(settings)


BACKEND = Native()

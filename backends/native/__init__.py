"""The embedded engine. It needs only NumPy and SciPy, compiles nothing, and chooses a method by structure."""

import numpy as np

from hdsl.codegen import Backend, Sampler, Settings
from hdsl.density import survey
from hdsl.density.modes import FEW
from hdsl.density.normal_block import linear_model
from hdsl.ir import Capabilities, Program

from .gibbs import Gibbs
from .hamiltonian import Hamiltonian
from .independence import Independence


class Native(Backend):
    name = "native"
    capabilities = Capabilities(discrete_unknowns=True, coefficients=10, crossed_normals=True)

    def engine(self) -> str:
        return f"numpy {np.__version__}"

    def start(self, program: Program, settings: Settings) -> Sampler:
        if program.size > FEW and (linear := linear_model(program)):
            return Gibbs(program, *linear, settings)
        found = survey(program)
        if settings.caution == 0 and (fast := Independence.earned(found, settings, Hamiltonian)):
            return fast
        return Hamiltonian(found, settings)


BACKEND = Native()

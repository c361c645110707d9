"""JAGS, through pyjags."""

from collections.abc import Sequence

from hdsl.codegen import Backend, Export, Sampler, Settings, require_packages
from hdsl.ir import Capabilities, Gibbs, Program, Quantity, Unknown

from ..poles import start_without_poles
from .driver import JagsSampler, engine_version
from .export import export
from .glm import in_blocks, is_too_dense
from .graph import unspelled


class Jags(Backend):
    name = "jags"
    capabilities = Capabilities(
        discrete_unknowns=True, gradients=False, gibbs=Gibbs(in_blocks, is_too_dense, unspelled)
    )

    def engine(self) -> str:
        require_packages("jags", "pyjags")
        return f"jags {engine_version()}"

    def start(self, program: Program, settings: Settings) -> Sampler:
        require_packages("jags", "pyjags")
        return start_without_poles(JagsSampler, program, settings)

    def export(
        self, program: Program, quantities: Sequence[Quantity] = (), predictions: Sequence[Unknown] = ()
    ) -> Export:
        return export(program, quantities, predictions)


BACKEND = Jags()

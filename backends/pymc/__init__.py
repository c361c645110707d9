"""The PyMC backend: a program is rendered as Python source, and that source is what runs.

nutpie samples a continuous program, and PyMC's step methods any other.
"""

from collections.abc import Sequence

from hdsl.codegen import Backend, Export, Sampler, Settings, render, require_packages
from hdsl.codegen.templates import json_by_lines
from hdsl.density import starting_points
from hdsl.expr import evaluate
from hdsl.ir import Capabilities, Program, Quantity, Unknown

from ..poles import exportable, start_without_poles
from .emit import PACKAGE, emit
from .mixed import MixedSampler
from .nuts import NutsSampler
from .statements import sampled_as


class PyMCBackend(Backend):
    name = "pymc"
    capabilities = Capabilities(discrete_unknowns=True, factorises=True, compiles=True, whitens=True)

    def engine(self) -> str:
        version, _ = require_packages("pymc", "pymc", "nutpie")
        return f"pymc {'.'.join(version.split('.')[:2])}"

    def start(self, program: Program, settings: Settings) -> Sampler:
        self.engine()
        return start_without_poles(MixedSampler if _has_discrete(program) else NutsSampler, program, settings)

    def export(
        self, program: Program, quantities: Sequence[Quantity] = (), predictions: Sequence[Unknown] = ()
    ) -> Export:
        program, quantities, predictions = exportable(program, quantities, predictions)
        emitted = emit(program, quantities, predictions)
        starts, _ = starting_points(program, 1, 0)
        first = {name: values[0] for name, values in starts.items()}
        inits = {}
        for unknown in program.unknowns:
            value = evaluate(sampled_as(unknown)[1], first).astype(int if unknown.var.discrete else float)
            inits[emitted.sampled[unknown.name]] = value.tolist() if unknown.dim else value.item()
        files = {
            "model.py": emitted.source,
            "run.py": render(PACKAGE, "run.py.jinja", predicted=emitted.predicted, discrete=_has_discrete(program)),
            "data.json": json_by_lines({name: values.tolist() for name, values in emitted.data.items()}),
            "labels.json": json_by_lines({name: dim.labels for name, dim in emitted.dims.items()}),
            "inits.json": json_by_lines(inits),
        }
        return Export("model.py", files)


BACKEND = PyMCBackend()


def _has_discrete(program: Program) -> bool:
    return any(unknown.var.discrete for unknown in program.unknowns)

"""The Stan backends: `stan` prefers CmdStan, and `stanli` runs the same program with no compiler."""

import json
from collections.abc import Sequence

from hdsl.codegen import Backend, Export, Sampler, Settings, render, require_packages
from hdsl.codegen.protocol import Progress
from hdsl.codegen.templates import json_by_lines
from hdsl.density import starting_points
from hdsl.ir import Capabilities, Program, Quantity, Unknown, shown

from ..poles import exportable, start_without_poles
from .driver import StanSampler
from .emit import StanProgram, emit
from .parameters import Parameters
from .runner import CmdStanRunner, Runner, StanliRunner
from .toolchain import find_cmdstan

CHAINS = 4


class Stanli(Backend):
    name = "stanli"
    capabilities = Capabilities(factorises=True, whitens=True)

    def engine(self) -> str:
        (version,) = require_packages("stan", "stanli")
        return f"stanli {'.'.join(version.split('.')[:2])}"

    def start(self, program: Program, settings: Settings) -> Sampler:
        self.engine()
        return start_without_poles(self._sampler, program, settings)

    def _sampler(self, program: Program, settings: Settings) -> Sampler:
        stan = emit(program, prefix="v_")
        return StanSampler(program, stan, self._runner(stan, settings), settings)

    def export(
        self, program: Program, quantities: Sequence[Quantity] = (), predictions: Sequence[Unknown] = ()
    ) -> Export:
        program, quantities, predictions = exportable(program, quantities, predictions)
        stan = emit(program, quantities, predictions)
        parameters = Parameters(program, stan.names)
        starts, _ = starting_points(program, CHAINS, seed=1)
        results: Sequence[Quantity | Unknown] = [q for q in quantities if q.reported] or program.unknowns
        labels = {
            stan.names[result.name]: (
                [f"{shown(result.name)}[{label}]" for label in result.dim.labels]
                if result.dim
                else [shown(result.name)]
            )
            for result in results
        }
        files = {
            "model.stan": stan.source,
            "data.json": json_by_lines(stan.data),
            "inits.json": json.dumps(parameters.starts(parameters.joined(starts))) + "\n",
            "labels.json": json_by_lines(labels),
            "run.py": render(__package__, "run.py.jinja"),
        }
        return Export("model.stan", files)

    def _runner(self, stan: StanProgram, settings: Settings) -> Runner:
        return StanliRunner(stan)


class Stan(Stanli):
    name = "stan"
    capabilities = Capabilities(factorises=True, compiles=True, whitens=True)

    def engine(self) -> str:
        return cmdstan.name if (cmdstan := find_cmdstan()) else super().engine()

    def install(self, progress: Progress) -> str:
        from .install import install_cmdstan

        return install_cmdstan(progress)

    def _runner(self, stan: StanProgram, settings: Settings) -> Runner:
        if cmdstan := find_cmdstan():
            return CmdStanRunner(stan, cmdstan, settings.progress)
        return StanliRunner(stan, "NUTS through stanli, since CmdStan is not installed (hdsl install stan adds it)")


STAN, STANLI = Stan(), Stanli()

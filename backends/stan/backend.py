"""Choose what runs a Stan program."""

from collections.abc import Sequence

from hdsl.codegen import Backend, Export, Sampler, Settings, require_packages
from hdsl.codegen.protocol import Progress
from hdsl.ir import Capabilities, Program, Quantity, Unknown

from ..poles import start_without_poles
from .compiled import CmdStanRunner
from .driver import StanSampler
from .emit import StanProgram, emit
from .export import export_folder
from .interpreted import StanliRunner
from .runner import Runner
from .toolchain import find_cmdstan


class Stanli(Backend):
    name = "stanli"
    capabilities = Capabilities(compiles=False)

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
        return export_folder(program, quantities, predictions)

    def _runner(self, stan: StanProgram, settings: Settings) -> Runner:
        return StanliRunner(stan)


class Stan(Stanli):
    name = "stan"
    capabilities = Capabilities(compiles=True)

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

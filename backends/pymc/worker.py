"""What a worker serves. PyMC is imported only in that process."""

from pytensor.configdefaults import config

from .compiler import compile_log_density
from .steps import Chains

__all__ = ["Chains", "compile_log_density"]

# No C++ is compiled, but PyTensor fuses only short runs of operations unless it is told of a compiler.
config.cxx = "unused"

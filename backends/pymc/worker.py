"""What a worker serves: a compiled log density, or chains of PyMC's step methods. Only that process imports PyMC.

nutpie calls two C functions. `nutpie.compile_pymc_model` also compiles functions for starting points, shapes and
transforms, and fixes every size. Here sizes and data arrive through one table, so the machine code serves any data and
can be kept on disk.
"""

# mypy: allow-untyped-calls, disable-error-code="import-untyped"
import gc
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt
from pytensor.compile.maker import function
from pytensor.compile.mode import get_mode
from pytensor.configdefaults import config
from pytensor.gradient import grad
from pytensor.graph.basic import Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs

from hdsl.arrays import Bools, Floats, Ints
from hdsl.codegen import render

from .emit import PACKAGE, Emitted
from .kernel import SOURCE, Compiled, run_kernel

# Multiplying out brackets is the slowest rewrite, and can cost digits.
_SKIPPED = ("local_greedy_distributor",)
PRIOR_DRAWS = 10  # how many draws the first guess at the scales is worth
# No C++ is compiled, but PyTensor fuses only short runs of operations unless it is told of a compiler.
config.cxx = "unused"


def compile_log_density(emitted: Emitted) -> Compiled:
    gc.disable()  # this process is about to end, and collecting would take a good part of its time
    model = emitted.build()
    free = [model.rvs_to_values[model[name]] for name in emitted.sampled.values()]
    checks = "local_check_parameter_to_ninf_switch" if model.check_bounds else "local_remove_check_parameter"
    # Stabilising comes before differentiating, so that the gradient is that of the stable form.
    value: Any = rewrite_graph(model.logp(), include=["canonicalize", "stabilize", checks], exclude=_SKIPPED)
    slopes: Any = grad(value, free, disconnected_inputs="ignore")
    outputs = [value, *slopes]

    known = [variable for variable in _leaves(outputs) if variable not in free]
    inputs = {variable: _argument(variable) for variable in (*free, *known)}
    tensors = {old: pt.as_tensor(new).astype(old.dtype) for old, new in inputs.items()}
    replaced: list[Any] = graph_replace(outputs, tensors, strict=False)
    outputs = [output if output.ndim else pt.scalar_from_tensor(output) for output in replaced]
    # The sizes agree by construction, so PyTensor's assertions about them would only lengthen the compile.
    mode = get_mode("NUMBA").including("local_remove_all_assert").excluding(*_SKIPPED)
    graph = function(list(inputs.values()), outputs, mode=mode, on_unused_input="ignore")

    whole = [variable.dtype.startswith("int") for variable in known]
    source = render(
        PACKAGE,
        "kernel.py.jinja",
        free=[variable.ndim for variable in free],
        known=[
            ("words" if is_whole else "reals", variable.ndim) for variable, is_whole in zip(known, whole, strict=True)
        ],
    )
    _, files = run_kernel({SOURCE: source.encode()}, graph.vm.jit_fn)
    return Compiled([variable.name for variable in known], files)


def _leaves(outputs: list[Any]) -> list[Any]:
    return [variable for variable in graph_inputs(outputs) if not isinstance(variable, Constant)]


def _argument(variable: Any) -> Any:
    """Scalars are passed as numbers, since Numba would allocate an array for each."""
    dtype = "int64" if variable.dtype.startswith("int") else "float64"
    return pt.tensor(dtype=dtype, shape=variable.type.shape) if variable.ndim else ps.get_scalar_type(dtype)()


class Chains:
    """Points are rows that hold the unknowns in order. The chains take turns with one compiled step."""

    def __init__(
        self, emitted: Emitted, starts: Floats, seeds: Ints, centre: Floats, scale: Floats, warmup: int, accept: float
    ) -> None:
        model = emitted.build()
        self.free = [model.rvs_to_values[model[name]] for name in emitted.sampled.values()]
        sizes = [
            emitted.dims[model.named_vars_to_dims[name][0]].size if model[name].ndim else 1
            for name in emitted.sampled.values()
        ]
        self.ends = np.cumsum(sizes)[:-1]
        self.points = [self._point(start) for start in starts]
        self.warmup, self.done = warmup, 0

        shared = {"model": model, "initial_point": self.points[0]}
        steps = [_discrete_step(model, value)([value], **shared) for value in self.free if _is_discrete(value)]
        if continuous := [value for value in self.free if not _is_discrete(value)]:
            kept = np.repeat([not _is_discrete(value) for value in self.free], sizes)
            potential = QuadPotentialDiagAdapt(int(kept.sum()), centre[kept], scale[kept] ** 2, PRIOR_DRAWS)
            steps.append(pm.NUTS(continuous, potential=potential, target_accept=accept, **shared))
        self.step = pm.CompoundStep(steps)
        self.states = []
        for seed in seeds:
            self.step.setup_chain(np.random.default_rng(seed), warmup, 1)
            self.states.append(self.step.sampling_state)

    def advance(self, count: int) -> tuple[Floats, Bools]:
        """The next `count` iterations of each chain, warm-up included, and which of them diverged."""
        rows, divergent = [], []
        for chain, point in enumerate(self.points):
            self.step.sampling_state = self.states[chain]
            for iteration in range(self.done, self.done + count):
                if iteration == self.warmup:
                    self.step.stop_tuning()
                point, statistics = self.step.step(point)
                rows.append(np.hstack([point[value.name] for value in self.free], dtype=np.float64))
                divergent.append(any(part.get("diverging") for part in statistics))
            self.points[chain], self.states[chain] = point, self.step.sampling_state
        self.done += count
        return np.reshape(rows, (len(self.points), count, -1)), np.reshape(divergent, (-1, count))

    def _point(self, row: Floats) -> dict[str, Any]:
        parts = zip(self.free, np.split(row, self.ends), strict=True)
        return {value.name: (part if value.ndim else part.reshape(())).astype(value.dtype) for value, part in parts}


def _is_discrete(value: Any) -> bool:
    return bool(value.dtype.startswith("int"))


def _discrete_step(model: Any, value: Any) -> Any:
    return pm.BinaryGibbsMetropolis if isinstance(model.values_to_rvs[value].owner.op, pm.Bernoulli) else pm.Metropolis

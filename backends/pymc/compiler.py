"""Compile a model's log density and gradient into the two C functions that nutpie calls.

`nutpie.compile_pymc_model` also compiles functions for starting points, shapes and transforms, and fixes every size.
Here sizes and data arrive through one table, so the machine code serves any data and can be kept on disk.
"""

# mypy: allow-untyped-calls

import gc
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.maker import function
from pytensor.compile.mode import get_mode
from pytensor.gradient import grad
from pytensor.graph.basic import Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import graph_inputs

from hdsl.codegen import render

from .emit import PACKAGE, Emitted
from .kernel import SOURCE, Compiled, run_kernel

# Multiplying out brackets is the slowest rewrite, and can cost digits.
_SKIPPED = ("local_greedy_distributor",)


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

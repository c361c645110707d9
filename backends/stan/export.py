"""A folder that runs a model in Stan without hdsl."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from hdsl.codegen import Export, render
from hdsl.density import starting_points
from hdsl.ir import Program, Quantity, Unknown, shown

from .emit import emit
from .parameters import Parameters

CHAINS = 4


def export_folder(program: Program, quantities: Sequence[Quantity], predictions: Sequence[Unknown]) -> Export:
    stan = emit(program, quantities, predictions)
    parameters = Parameters(program, stan.names)
    starts, _ = starting_points(program, CHAINS, seed=1)
    results: Sequence[Quantity | Unknown] = [q for q in quantities if q.reported] or program.unknowns
    labels = {
        stan.names[result.name]: (
            [f"{shown(result.name)}[{label}]" for label in result.dim.labels] if result.dim else [shown(result.name)]
        )
        for result in results
    }
    files = {
        "model.stan": stan.source,
        "data.json": _json(stan.data),
        "inits.json": json.dumps(parameters.starts(parameters.joined(starts))) + "\n",
        "labels.json": _json(labels),
        "run.py": render(__package__, "run.py.jinja"),
    }
    return Export("model.stan", files)


def _json(items: Mapping[str, Any]) -> str:
    """An object with one item to a line."""
    return "{\n" + ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in items.items()) + "\n}\n"

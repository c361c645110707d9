"""A folder that runs a model in Stan without hdsl."""

import json
from collections.abc import Sequence

from hdsl.codegen import Export, render
from hdsl.codegen.templates import json_by_lines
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
        "data.json": json_by_lines(stan.data),
        "inits.json": json.dumps(parameters.starts(parameters.joined(starts))) + "\n",
        "labels.json": json_by_lines(labels),
        "run.py": render(__package__, "run.py.jinja"),
    }
    return Export("model.stan", files)

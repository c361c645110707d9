"""JAGS, through pyjags."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen import Backend, Export, Sampler, Settings, render, require_packages
from hdsl.codegen.templates import json_by_lines
from hdsl.density import starting_points
from hdsl.expr import Expr, Var
from hdsl.ir import Capabilities, Gibbs, Program, Quantity, Unknown, shown, suffixed

from ..poles import exportable, start_without_poles
from .driver import JagsSampler, engine_version
from .emit import emit
from .glm import glm_is_exact, in_blocks, is_too_dense
from .graph import CHECK_LIMIT, Graph, Relation, unspelled

CHAINS = 4
APPROXIMATE_GLM = "# Keep the glm module's samplers off: for counts like these, they draw from an approximation.\n"


class Jags(Backend):
    name = "jags"
    capabilities = Capabilities(
        discrete_unknowns=True, less_means=False, gradients=False, gibbs=Gibbs(in_blocks, is_too_dense, unspelled)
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
        program, quantities, predictions = exportable(program, quantities, predictions)
        whole = replace(program, unknowns=(*program.unknowns, *predictions))
        graph = Graph(whole, starting_points(whole, CHAINS, seed=1)[0], idiomatic=True)
        quantities = quantities or [Quantity(shown(u.name), u.var, u.dim, "unknown") for u in program.unknowns]
        reported = {quantity.name: quantity for quantity in quantities if quantity.reported}
        nodes: dict[str, Expr] = {}
        for name, quantity in reported.items():
            expr = quantity.expr
            if expr.vars and expr.dim is quantity.dim and expr not in nodes.values():
                nodes[name] = expr
            else:  # known, or the same as another: it needs a line of its own
                nodes[name] = Var(suffixed(name, ""), quantity.dim)
                graph.relations.append(Relation(nodes[name], None, (expr,)))
        source = emit(graph, {node: name for name, node in nodes.items()}, readable=True)
        labels = {
            name: {"node": source.names[nodes[name]], "labels": quantity.dim and quantity.dim.labels}
            for name, quantity in reported.items()
        }
        inits = [{name: _plain(starts[chain]) for name, starts in source.inits.items()} for chain in range(CHAINS)]
        exact = glm_is_exact(whole)
        checks = [source.names[check.relation.left] for check in graph.checks]
        files = {
            "model.bug": source.text if exact else APPROXIMATE_GLM + source.text,
            "data.json": json_by_lines({name: _plain(values) for name, values in source.data.items()}),
            "inits.json": json.dumps(inits) + "\n",
            "labels.json": json_by_lines(labels),
            "run.py": render(
                __package__, "run.py.jinja", glm_is_exact=exact, checks=json.dumps(checks), limit=CHECK_LIMIT
            ),
        }
        return Export("model.bug", files)


BACKEND = Jags()


def _plain(values: Floats) -> object:
    is_whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return (values.astype(np.int64) if is_whole else values).tolist()

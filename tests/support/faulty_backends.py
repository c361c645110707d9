"""Backends with one planted fault each. They sample with the native engine, after spoiling the program."""

from dataclasses import replace

import numpy as np

from hdsl.codegen import Backend, find_backend
from hdsl.distributions import FAMILIES
from hdsl.expr import Index, Take, call, transform
from hdsl.ir import Capabilities, Factor


class Faulty(Backend):
    capabilities = Capabilities(collapse_rates=False, collapse_normals=False)

    def __init__(self, spoil):
        self.name, self.spoil = spoil.__name__, spoil

    def engine(self):
        return f"{self.name} 1.0"

    def start(self, program, settings):
        return find_backend("native").start(self.spoil(program), settings)


@Faulty
def no_fault(program):
    return program


@Faulty
def sd_as_precision(program):
    def spoiled(rows):
        if rows.law.family is not FAMILIES["Normal"]:
            return rows
        return replace(rows, law=replace(rows.law, args=(rows.law.args[0], rows.law.args[1] ** -0.5)))

    return replace(program, observations=tuple(map(spoiled, program.observations)))


@Faulty
def lost_jacobian(program):
    lost = [Factor("lost", -call("log", u.var), u.dim) for u in program.unknowns if u.var.low == 0]
    return replace(program, factors=(*program.factors, *lost))


@Faulty
def lost_truncation_constant(program):
    lost = [Factor("lost", rows.law.log_mass(), rows.dim) for rows in program.observations]
    return replace(program, factors=(*program.factors, *lost))


@Faulty
def index_off_by_one(program):
    def shifted(node):
        if not isinstance(node, Take):
            return node
        index = node.index
        return Take(node.source, Index(index.name, np.maximum(index.values - 1, 0), index.dim, index.into))

    return program.map(lambda expr: transform([expr], shifted)[0])

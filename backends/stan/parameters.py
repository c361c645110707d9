"""Move between a program's unknowns and the rows of numbers that Stan samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hdsl.arrays import Floats
from hdsl.expr import Const, Tape
from hdsl.ir import Program

LEAST_LOG = np.log(np.finfo(float).tiny)


class Parameters:
    def __init__(self, program: Program, names: Mapping[str, str]) -> None:
        self.unknowns, self.names = program.unknowns, names
        ends = [unknown.law.ends() for unknown in self.unknowns]
        self._lows = Tape(low or Const(-np.inf) for low, _ in ends)
        self._highs = Tape(high or Const(np.inf) for _, high in ends)
        self._free = Tape(unknown.domain.unconstrain(unknown.var) for unknown in self.unknowns)

    def split(self, rows: Floats) -> dict[str, Floats]:
        parts = np.split(rows, np.cumsum([unknown.size for unknown in self.unknowns])[:-1], axis=-1)
        return {unknown.name: part for unknown, part in zip(self.unknowns, parts, strict=True)}

    def joined(self, values: Mapping[str, Floats]) -> Floats:
        return np.concatenate([values[unknown.name] for unknown in self.unknowns], axis=-1)

    def starts(self, rows: Floats) -> list[dict[str, Any]]:
        """Stan's initial values, a chain to a row."""
        return [
            {self.names[u.name]: (values[u.name] if u.dim else values[u.name][0]).tolist() for u in self.unknowns}
            for values in map(self._inside, rows)
        ]

    def unconstrained(self, rows: Floats) -> Floats:
        """The rows on the scale that NUTS moves on, which neither engine reports. A tie has the least step there is."""
        return np.nan_to_num(np.concatenate(self._free(self._inside(rows)), axis=-1), nan=LEAST_LOG, neginf=LEAST_LOG)

    def _inside(self, rows: Floats) -> dict[str, Floats]:
        """Each unknown's values. One that has rounded onto an end is moved just off it."""
        values = self.split(rows)
        return {
            name: np.clip(values[name], np.nextafter(low, high), np.nextafter(high, low))
            for name, low, high in zip(values, self._lows(values), self._highs(values), strict=True)
        }

"""Move between a program's unknowns and the rows of numbers that Stan samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hdsl.arrays import Floats
from hdsl.expr import Const, Tape
from hdsl.ir import Program, Unknown


class Parameters:
    def __init__(self, program: Program, names: Mapping[str, str]) -> None:
        self.unknowns, self.names = program.unknowns, names
        ends = [unknown.law.ends() for unknown in self.unknowns]
        self._lows = Tape(low or Const(-np.inf) for low, _ in ends)
        self._highs = Tape(high or Const(np.inf) for _, high in ends)

    def split(self, rows: Floats) -> dict[str, Floats]:
        parts = np.split(rows, np.cumsum([unknown.size for unknown in self.unknowns])[:-1], axis=-1)
        return {unknown.name: part for unknown, part in zip(self.unknowns, parts, strict=True)}

    def joined(self, values: Mapping[str, Floats]) -> Floats:
        return np.concatenate([values[unknown.name] for unknown in self.unknowns], axis=-1)

    def starts(self, rows: Floats) -> list[dict[str, Any]]:
        """Stan's initial values, a chain to a row."""
        values = [(unknown, value) for unknown, value, _, _ in self._inside(rows)]
        return [
            {self.names[u.name]: value[chain].tolist() if u.dim else value[chain].item() for u, value in values}
            for chain in range(len(rows))
        ]

    def unconstrained(self, rows: Floats) -> Floats:
        """The rows on the scale that NUTS moves on, which neither engine reports."""
        free = {}
        for unknown, value, low, high in self._inside(rows):
            gaps = [gap for end, gap in zip(unknown.law.ends(), (value - low, high - value), strict=True) if end]
            if unknown.ordered:
                steps = np.maximum(np.diff(value), np.finfo(float).tiny)
                free[unknown.name] = np.concatenate([value[..., :1], np.log(steps)], axis=-1)
            else:
                free[unknown.name] = np.log(gaps[0]) - sum(map(np.log, gaps[1:])) if gaps else value
        return self.joined(free)

    def _inside(self, rows: Floats) -> list[tuple[Unknown, Floats, Floats, Floats]]:
        """Each unknown with its values and ends. A value that has rounded onto an end is moved just off it."""
        values = self.split(rows)
        return [
            (unknown, np.clip(values[unknown.name], np.nextafter(low, high), np.nextafter(high, low)), low, high)
            for unknown, low, high in zip(self.unknowns, self._lows(values), self._highs(values), strict=True)
        ]

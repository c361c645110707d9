"""Notice components that are idle, or can swap (Stephens, 2000, "Dealing with label switching in mixture models").

Chains that all sit in one labelling agree perfectly, so the model itself is asked: two levels change places in a few
draws, with all that belongs to them, and the mean ratio of the densities is the mass of that other labelling.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.binding import Binding
from hdsl.density.hazards import written_name
from hdsl.distributions.categorical import level_codes
from hdsl.distributions.discrete import BERNOULLI
from hdsl.expr import Dim, Expr, Tape, Var, call, sum_of, total
from hdsl.expr.build import replace_parts
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Quantity, Unknown, prefixed
from hdsl.results.probes import MISSED
from hdsl.simulation import Draws, Reader, spaced

ANCHORS = 12  # draws
CROWD = 5  # labels for each level, from which a level that has one or none stands out
PAIRS = 45  # of levels; all those of ten


def swappable(binding: Binding) -> list[Dim]:
    """The groupings whose levels an unknown chooses among, and that no order= runs over."""
    levels, model = binding.levels, binding.model
    chosen = {q.levels for q in model.quantities if q.levels and q.role == "unknown" and q.name not in binding.imputed}
    has_switch = any(unknown.law.family is BERNOULLI for unknown in model.program.unknowns)
    ordered = set()
    for line in binding.scope.unknowns.values():
        if "order" in (options := line.distribution.options):
            over = [key for key in line.target.keys if key == options.get("over", key) and levels.is_listed(key)]
            ordered |= {twin for key in over for twin in levels.members(key)}
    listed = (dim for dim in levels.groupings if len(keys := levels.keys(dim)) == 1 and levels.is_listed(keys[0]))
    return [d for d in listed if (d in chosen or (has_switch and d.size == 2)) and levels.keys(d)[0] not in ordered]


def swaps(binding: Binding, draws: Draws) -> Iterator[str]:
    """A doubt for each such grouping whose levels the priors do not tell apart."""
    reader = Reader(draws, chosen=spaced(draws.shape[0] * draws.shape[1], ANCHORS))
    for dim in swappable(binding):
        # Groupings of the same labels may index one another, as a table of transitions does, and then go together.
        alike = [own for own in binding.levels.groupings if own.keys == dim.keys and own is not dim]
        for images in (_Images(binding, reader, dims) for dims in ([[dim], [dim, *alike]] if alike else [[dim]])):
            pairs = sorted(combinations(range(dim.size), 2), key=lambda pair: pair[1] - pair[0])
            if pair := next((pair for pair in islice(pairs, PAIRS) if images.mass(*pair) > MISSED), None):
                yield (
                    f"the levels {dim.labels[pair[0]]} and {dim.labels[pair[1]]} of {dim.name} can swap, so which is "
                    f"which in the results is chance; {images.advice()}"
                )
                break


def idle_components(binding: Binding, draws: Draws) -> Iterator[str]:
    """A note for each label with a level that next to nothing has, in most draws."""
    reader = Reader(draws, chosen=spaced(draws.shape[0] * draws.shape[1], ANCHORS))
    for label in (q for q in binding.model.reported if q.role == "unknown"):
        if label.levels and label.dim and label.dim.size >= CROWD * label.levels.size:
            values = reader.whole(label.expr, label.dim)
            counts = [np.median((values == code).sum(axis=1)) for code in level_codes(label.levels)]
            if (least := min(counts)) <= 1:
                level = f"level {label.levels.labels[counts.index(least)]} of {label.levels.name}"
                yield (
                    f"{level} holds about {least:.0f} of the {label.dim.size:,} values of {label.name}, "
                    "so its unknowns rest mostly on their priors"
                )


class _Images:
    """The draws with two levels exchanged, in each of these groupings."""

    def __init__(self, binding: Binding, reader: Reader, dims: Sequence[Dim]) -> None:
        self.binding, self.reader, self.dims = binding, reader, dims
        model, levels = binding.model, binding.levels
        unknowns = {unknown.name: unknown for unknown in model.program.unknowns}
        self.quantities = [
            q
            for q in model.quantities
            if q.role == "unknown" and q.expr.vars and any(levels.dim((key,)) in dims for key in levels.keys(q.dim))
        ]
        self.labels = [q.expr for q in model.quantities if q.levels in dims and isinstance(q.expr, Var)]
        self.switches = [u for u in unknowns.values() if u.law.family is BERNOULLI and not self.labels]
        self.values = {name: reader.whole(unknown.var, unknown.dim) for name, unknown in unknowns.items()}
        self.moved: dict[str, Quantity] = {}
        # What is sampled in parts moves as a whole. Its prior is taken to treat the levels alike, but for a Dirichlet.
        wholes, left_out, priors = dict[Expr, Expr](), {u.name for u in self.switches if u.vars}, list[Expr]()
        for quantity in self.quantities:
            if own := [name for name in quantity.expr.vars if unknowns[name].dim is quantity.dim]:
                self.moved |= dict.fromkeys(own, quantity)
                continue
            whole = wholes[quantity.expr] = Var(name := prefixed("whole", quantity.name), quantity.dim)
            self.moved[name], self.values[name] = quantity, reader.whole(quantity.expr, quantity.dim)
            left_out |= {part for part in quantity.expr.vars if written_name(part) == quantity.name}
            distribution = binding.scope.unknowns[quantity.name].distribution
            if quantity.dim and distribution.name == "Dirichlet":
                (node,) = distribution.args.values()
                priors.append(total(call("xlogy", binding.recorded(node, quantity.dim) - 1, whole), quantity.dim))
        lines = (s for s in model.program.statements if not (isinstance(s, Unknown) and s.name in left_out))
        density = sum_of([*priors, *(total(line.log_density(), line.dim) for line in lines)])
        self.tape = Tape(stabilise([replace_parts(density, wholes)]))
        self.heights = self.tape(self.values)[0]

    def mass(self, one: int, other: int) -> float:
        """Relative to that of the draws' own labelling."""
        order = np.arange(self.dims[0].size)
        order[[one, other]] = other, one
        values = {name: self._exchanged(quantity, self.values[name], order) for name, quantity in self.moved.items()}
        codes = level_codes(self.dims[0])
        for name in (label.name for label in self.labels if label.name in self.values):
            own = values.get(name, self.values[name])
            values[name] = np.select([own == codes[one], own == codes[other]], [codes[other], codes[one]], own)
        values |= {switch.name: 1 - self.values[switch.name] for switch in self.switches}
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(np.exp(self.tape(self.values | values)[0] - self.heights)).mean())

    def _exchanged(self, quantity: Quantity, values: Floats, order: Ints) -> Floats:
        assert quantity.dim
        levels, grouping = self.binding.levels, self.binding.levels.groupings[quantity.dim]
        moves = [levels.dim((key,)) in self.dims for key in grouping.keys]

        def at(places: Ints) -> Ints:
            parts = (places[part] if own else part for own, part in zip(moves, grouping.parts, strict=True))
            return levels.locate(list(parts), grouping.dim)

        found = values[:, at(order)]
        if "ref" in self.binding.scope.unknowns[quantity.name].distribution.options:  # which must stay at 0
            reference = grouping.parts[moves.index(True)][np.abs(values).sum(axis=0).argmin()]
            found = found - found[:, at(np.full(len(order), reference))]
        return found

    def advice(self) -> str:
        """The order of an unknown whose levels lie far apart cuts off the least of each labelling."""

        def apart(quantity: Quantity) -> float:
            values = np.sort(self.reader.whole(quantity.expr, quantity.dim))
            return float((np.diff(values).mean(axis=0) / (values.std(axis=0).max() + 1e-300)).min())

        lines = self.binding.scope.unknowns
        free = (q for q in self.quantities if not lines[q.name].distribution.options.keys() & {"ref", "sum"})
        if candidates := [q for q in free if q.dim in self.dims and not q.levels]:
            return f'add order="rising" to the prior of {max(candidates, key=apart).name}'
        return f'give each level an unknown of its own, such as mu[{self.dims[0].name}], with order="rising"'

"""One response's mean, averaged over a set of rows under each of some changes: standardisation (Robins, 1986)."""

import gc
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hdsl.analysis.expectation import chance_of, expected, trials_of, unread_by_mean
from hdsl.analysis.labels import own_labels
from hdsl.analysis.population import drawn_afresh, integrated
from hdsl.analysis.predict import carry_over
from hdsl.analysis.projection import Projection
from hdsl.arrays import Bools, Floats, Ints
from hdsl.binding import Binding, Changes, Forward, Nudge, Scenario
from hdsl.distributions.categorical import level_codes
from hdsl.distributions.continuous import LOG_NORMAL, NORMAL
from hdsl.distributions.family import FRACTION
from hdsl.distributions.maths import exp, log
from hdsl.distributions.ordinal import categories
from hdsl.errors import DataError, HdslError, UsageError
from hdsl.expr import ONE, Dim, Expr, Product, evaluate, substitute, walk
from hdsl.ir import Response, Unknown, prefixed, shown, suffixed
from hdsl.results import ModelDraws
from hdsl.results.choosing import group_effects
from hdsl.simulation import Block, Reader, slices, spaced
from hdsl.syntax import tree

TRIED_DRAWS = 200
LONG = 20_000  # rows


@dataclass(frozen=True)
class Fresh:
    """Which unknowns are integrated out."""

    rows: bool = False  # those with a value for each row, since the rows are not the fitted ones
    groupings: Collection[str] = ()  # the effects that a population gives to the levels of any of these


def categories_of(response: Response) -> Sequence[float]:
    """The values of an ordinal or categorical response; none for any other."""
    if response.levels:
        return level_codes(response.levels)
    if not response.law.family.whole_vectors:
        return []
    return list(categories(*response.law.args[1:]))


def category_labels(binding: Binding, response: Response) -> Sequence[str | float]:
    """The same values, as the table writes them."""
    return binding.forward().levels_of(response.name) or categories_of(response)


def pooled_effects(binding: Binding) -> list[Unknown]:
    """The group effects but those with a reference level, which are a factor's."""
    effects, keys = group_effects(binding), binding.levels.keys
    return [effect for effect in effects if keys(effect.dim) or not effect.name.endswith(suffixed("", "free"))]


def pooled_groupings(binding: Binding) -> set[str]:
    """The columns whose levels are groups. Of an effect over several, a factor that stands alone too is not one."""
    levels, pooled = binding.levels, pooled_effects(binding)
    chosen = {line.levels for line in binding.model.responses} | {own.levels for own in binding.model.quantities}

    def keys(effect: Unknown) -> list[tree.Name]:
        """But for those whose levels are categories."""
        return [key for key in levels.keys(effect.dim) if levels.dim((key,)) not in chosen]

    def columns(effects: Iterable[Unknown]) -> set[str]:
        return {member.text for effect in effects for key in keys(effect) for member in levels.members(key)}

    alone = columns(effect for effect in pooled if len(keys(effect)) == 1)
    crossed = (effect for effect in pooled if alone.isdisjoint(columns([effect])))
    return alone | columns(crossed) - columns(u for u in binding.model.program.unknowns if u not in pooled)


def is_share(response: Response) -> bool:
    return trials_of(response) is not None


class Standardiser:
    """`rows` are positions in the response of `base`. Every scenario must change the same columns as `first`."""

    def __init__(
        self, draws: ModelDraws, base: Forward, fitted: Response, rows: Ints, first: Changes, fresh: Fresh
    ) -> None:
        self.draws, self.base, self.fitted, self.rows = draws, base, fitted, rows
        self.line, self._are_new = base.scope.observed[fitted.name], rows[0] >= fitted.dim.size
        link = self.line.target.link
        self._by_quadrature = link.domain is FRACTION and fitted.law.family is NORMAL and fitted.law.plain
        self._unread = set[str]() if self._by_quadrature else unread_by_mean(self.line, fitted)
        self._unread |= {"n"} if is_share(fitted) and not fitted.law.truncated else set()  # one trial gives the share
        response = self._bound(Scenario(base, first), None)
        self.dim, self._needed = response.dim, np.zeros(response.dim.size, bool)
        self._needed[rows] = True
        self.integrated = self._to_integrate(list(response.law.exprs), fresh)

    def _bound(self, scenario: Scenario, needed: Bools | None) -> Response:
        try:
            return scenario.response(self.fitted.name, needed, self._unread)
        except DataError as error:
            if not scenario.changes or self._are_new:
                raise
            # The fitted rows suited the model as they were, so the change is at fault, and not their table.
            made = (
                f"{n} moved a little" if isinstance(c, Nudge) else f"{n} = {c.label}"
                for n, c in scenario.changes.items()
            )
            fix = "choose other values, or give rows that suit these with --over"
            raise DataError(
                f"with {' and '.join(made)}, {error.problems[0].cause}", error.problems[0].place, fix
            ) from None

    def _to_integrate(self, exprs: list[Expr], fresh: Fresh) -> list[str]:
        levels, read, found = self.base.levels, {name for expr in exprs for name in expr.vars}, []
        pooled, kept = {effect.name for effect in pooled_effects(self.draws.binding)}, set[str]()
        kept |= {
            part for _, effect in self.base.structures.values() for part in effect.parts
        }  # they go on from the fit
        labels = {label.name for label in own_labels(self.base.declared, self.dim)}
        for unknown in reversed(self.base.declared):
            if unknown.name not in read | kept or not unknown.dim:
                continue
            keys = [member.text for key in levels.keys(unknown.dim) for member in levels.members(key)]
            of_group = unknown.name in pooled and any(key in fresh.groupings for key in keys)
            is_own = unknown.name in labels or (fresh.rows and unknown.dim is self.dim)
            if unknown.name not in kept and (of_group or is_own):
                found.append(unknown.name)
                read |= unknown.vars
            else:  # a level that keeps its effect keeps its parents' too
                kept |= unknown.vars
        return found[::-1]

    def start(self, rng: np.random.Generator, most: int | None = None) -> None:
        """Give the unknowns their draws, of which at most `most` are used."""
        count = self.draws.shape[0] * self.draws.shape[1]
        projection = Projection(self.base, [], count, rng)
        laws = [expr for response in projection.responses.values() for expr in response.law.exprs]
        carry_over(self.draws, projection, () if laws else self.integrated)
        projection.draw_cells()
        self.reader = Reader(projection, chosen=spaced(count, most)) if most and most < count else projection.reader
        self._few = Reader(projection, chosen=spaced(count, TRIED_DRAWS))

    def weights(self, changes: Changes) -> Floats | None:
        """What each row counts for by the model's own line: its trials, and its weight. None if it has neither."""
        found, scenario, distribution = None, Scenario(self.base, changes), self.line.distribution
        for node in filter(
            None, [distribution.args["n"] if is_share(self.fitted) else None, distribution.options.get("weights")]
        ):
            values = np.broadcast_to(evaluate(scenario.as_recorded(node, self.dim)), self.dim.size)[self.rows]
            if np.isnan(values).all():
                continue
            if (bad := ~(values >= 0)).any():
                cause = f"{node.span.text} is {'missing' if np.isnan(values[bad.argmax()]) else 'negative'} here"
                raise self.fail_at(self.rows[bad.argmax()], cause, "correct the cell, or give --weights")
            found = values if found is None else found * values
        return found

    def fail_at(self, position: int, cause: str, fix: str) -> HdslError:
        frame = self.base.scope.frame_of(self.dim)
        place = frame.table.place(int(position)) if frame else f"{self.dim.name} '{self.dim.labels[position]}'"
        return DataError(cause, place, fix)

    def means(self, changes: Changes) -> list[Expr]:
        """Each row's expected response, or its chance of each category."""
        return integrated(self._means(Scenario(self.base, changes)), self.dim, self.rows, self._few)

    def slopes(self, changes: Changes, column: str, step: Nudge) -> list[Expr]:
        """By central differences, since a column may be read by any function, a basis or a lag."""
        up, down = (Scenario(self.base, {**changes, column: own}) for own in (step, replace(step, size=-step.size)))
        both = integrated([*self._means(up), *self._means(down)], self.dim, self.rows, self._few)
        half = len(both) // 2
        return [(above - below) / (2 * step.size) for above, below in zip(both[:half], both[half:], strict=True)]

    def _means(self, scenario: Scenario) -> list[Expr]:
        if self.dim.size > LONG:
            gc.collect()  # a spent scenario refers to itself, and holds columns as long as the table
        response = self._bound(scenario, self._needed)
        for serial in (u for u in self.base.declared if u.is_serial and not u.joint):
            if serial.name in scenario.moved or serial.name in self.integrated:
                cause = (
                    f"{shown(serial.name)} depends on its own past, so it cannot be moved or drawn afresh row by row"
                )
                raise UsageError(
                    cause, fix="ask about the coefficient itself, or compare runs of `hdsl predict --ahead`"
                )
        unknowns = [scenario.moved.get(u.name, u) for u in self.base.declared if u.name in self.integrated]
        if values := categories_of(self.fitted):
            means = [chance_of(response, value) for value in values]
        elif self._by_quadrature:
            unknowns.append(Unknown.of(prefixed("left", response.name), self.dim, response.law))
            means = [response.to_column(unknowns[-1].var)]
        else:
            mean = expected(self.line, response)
            mean = mean / response.law.args[0] if is_share(self.fitted) else mean
            means = [mean if unknowns else mean + response.law.walls()]
        means = [drawn_afresh(mean, unknowns, self.dim) if unknowns else mean for mean in means]
        moved = self._moved(scenario)
        return [substitute(mean, moved) for mean in means]

    def _moved(self, scenario: Scenario) -> dict[str, Expr]:
        """Where a change reaches an effect's own line, each level keeps its standardised distance from its centre."""
        found: dict[str, Expr] = {}
        for before in (u for u in self.base.declared if u.name in scenario.moved and u.name not in self.integrated):
            after, family = scenario.moved[before.name].law.map(lambda e: substitute(e, found)), before.law.family
            if not after.plain or (family.location is None and family is not LOG_NORMAL):
                cause = f"the change reaches the line of {shown(before.name)}, but a fitted level of a {family.name}"
                raise UsageError(f"{cause} cannot be moved with it", fix="add --population, to draw fresh levels")
            (centre, scale), (new_centre, new_scale) = before.law.args[-2:], after.args[-2:]
            value = log(before.var) if family is LOG_NORMAL else before.var
            value = new_centre + (value - centre) * (ONE if new_scale is scale else new_scale / scale)
            found[before.name] = exp(value) if family is LOG_NORMAL else value
        return found

    def averages(self, exprs: Sequence[Expr], among: Ints, weights: Floats, groups: Ints) -> Floats:
        """Over the rows `among` these, within each of the groups from 0 up. A row for each draw, group by group."""
        from scipy import sparse

        positions, kinds = _distinct(exprs, self.dim, self.rows[among])
        shares = weights / np.bincount(groups, weights)[groups]
        summing = sparse.csr_array((shares, (kinds, groups)))
        found = np.zeros((len(exprs), self.reader.count, summing.shape[1]))
        for run in slices(len(positions), self.reader.count):
            block, part = Block(exprs, self.dim, positions[run]), summing[run].toarray()
            for total, values in zip(found, block.tape(self.reader.inputs(block)), strict=True):
                values = np.broadcast_to(values, (self.reader.count, block.size))
                with np.errstate(all="ignore"):
                    total += values @ part
                if not np.isfinite(total).all():
                    raise self._undefined(values, positions[run])
        return found.transpose(1, 2, 0).reshape(self.reader.count, -1)

    def _undefined(self, values: Floats, positions: Ints) -> HdslError:
        shares = (~np.isfinite(values)).mean(axis=0)
        cause = f"the mean of {self.fitted.name} is undefined here in {100 * shares.max():.3g}% of the draws"
        fix = (
            "an argument leaves its range, or the tails are too heavy: give a StudentT's df or a Pareto's shape lower=1"
        )
        return self.fail_at(positions[shares.argmax()], cause, fix)


def _distinct(exprs: Sequence[Expr], dim: Dim, positions: Ints) -> tuple[Ints, Ints]:
    """One of each kind of row that the expressions can tell apart, and each row's kind."""
    block, kinds = Block(exprs, dim, positions), np.zeros(len(positions), np.intp)
    for column in _told_by(block):
        codes = np.unique(column, return_inverse=True)[1]
        kinds = np.unique(kinds * len(positions) + codes, return_inverse=True)[1]
        if kinds.max() + 1 == len(positions):
            return positions, np.arange(len(positions))
    return positions[np.unique(kinds, return_index=True)[1]], kinds


def _told_by(block: Block) -> Iterator[Floats | Ints]:
    for leaf in block.leaves.values():
        if isinstance(leaf.node, Product) and leaf.positions is not None:
            # Two rows of a matrix that differ have different products with almost every vector.
            rows = leaf.node.matrix.values[leaf.positions]
            sizes = np.asarray(abs(rows).sum(axis=0)).ravel()
            yield rows @ (np.random.default_rng(0).uniform(1, 2, len(sizes)) / np.where(sizes > 0, sizes, 1))
        elif leaf.positions is not None:
            yield leaf.positions
    for node in walk(block.exprs, lambda node: node.vars):
        if not node.vars and node.dim:
            yield evaluate(node)

"""Declare the unknowns of `~` lines, each after the ones that its law reads."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from hdsl.binding import categories, correlated, observed, runs, structured
from hdsl.binding.base import Frozen
from hdsl.binding.laws import argument, build_law
from hdsl.binding.scope import Scope
from hdsl.binding.states import read_whole
from hdsl.binding.text import find_label, literal_label
from hdsl.distributions import Law
from hdsl.distributions.categorical import CATEGORICAL, codes_of, level_codes
from hdsl.distributions.continuous import FLAT, NORMAL
from hdsl.distributions.family import CORRELATION, POSITIVE, REAL
from hdsl.errors import SpecError
from hdsl.expr import ONE, ZERO, Apply, Data, Dim, Expr, Index, Take, Var, call, evaluate, substitute, take, total, walk
from hdsl.ir import Factor, Unknown, prefixed, shown, suffixed
from hdsl.ir.domains import Domain, Ordered
from hdsl.semantics import Stochastic, Target
from hdsl.semantics.links import IDENTITY
from hdsl.semantics.spec import RECORDING
from hdsl.syntax import tree


def _sampled_name(target: Target) -> str:
    return prefixed(target.link.prefix, target.name) if target.link.prefix else target.name


class Unknowns(structured.Declaring):
    judges_labels = reads_model = True

    def __init__(self, scope: Scope, frozen: Mapping[str, Frozen]) -> None:
        super().__init__(scope, frozen)
        self.predictions: list[Unknown] = []
        self.factors: list[Factor] = []
        self.imputed: dict[str, tuple[Expr, Dim]] = {}  # the missing cells of modelled predictors
        self._values: dict[str, tuple[Expr, Dim | None]] = {}
        self._completed: dict[str, Expr | None] = {}
        self._cholesky: dict[str, correlated.Factor] = {}

    def unknown(self, name: tree.Name) -> tuple[Expr, Dim | None]:
        if name.text not in self._values:
            line = self.scope.unknowns[name.text]
            for key in line.distribution.options.keys() & RECORDING:
                cause = f"only an observed column can be {'weighted' if key == 'weights' else 'censored'}"
                fix = "remove weights=" if key == "weights" else "use lower= or upper= to bound an unknown"
                raise SpecError(cause, line.distribution.options[key].span, fix)
            builders = {"Density": self._density, "MvNormal": self._correlated, "LKJ": self._lkj}
            builders |= {"Dirichlet": self._dirichlet}
            with self.working_on(name), self.reading(recorded=False), self.levels.pinning({}):
                builders.get(line.distribution.name, self._structured if line.along else self._single)(line)
            if line.distribution.name == "Density":
                self._add_density(line)
        return self._values[name.text]

    def completed(self, name: str) -> Expr | None:
        if name in self.scope.observed and name not in self._completed:
            self._completed[name] = self._with_unknown_cells(self.scope.observed[name])
        return self._completed.get(name)

    def declare(self, line: Stochastic, name: str, dim: Dim | None, law: Law, joint: Domain | None = None) -> Expr:
        unknown = Unknown.of(name, dim, law, joint)
        if line.new and law.family.draw is None:
            raise SpecError("nothing can be drawn from Flat", line.right.span, "give it a proper distribution")
        if law.zero_inflated and not (law.family.discrete or line.new):
            cause = f"{shown(name)} is not observed, and hdsl cannot sample a value that is either 0 or continuous"
            fix = "write it as a Bernoulli unknown times a positive one, or leave out the rows in which it is missing"
            raise SpecError(cause, line.right.span, fix)
        if law.family is CATEGORICAL and any(code % 1 for code in codes_of(law)):
            cause = f"the levels of {shown(name)} are fractions, and an unknown level is a whole number or text"
            raise SpecError(cause, line.right.span, "label the levels 1, 2, 3, ..., or with words")
        (self.predictions if line.new else self.declared).append(unknown)
        return unknown.var

    def _with_unknown_cells(self, line: Stochastic) -> Expr | None:
        """A modelled predictor with an unknown in each missing cell. None if it has no such cells."""
        name, (value, dim) = line.target.name, observed.column_of(self, line)
        missing = np.isnan(evaluate(value))
        if not missing.any() or not self.scope.is_predictor(name) or line.distribution.is_ordinal:
            return None
        for key in line.distribution.options.keys() & {"up_to", "weights"}:
            cause = f"another line reads '{name}', which has missing cells, so its own line cannot take {key}="
            raise SpecError(cause, line.distribution.options[key].span, f"add 'where not missing({name})'")
        cells = observed.subset(f"{name}_missing", dim, missing)
        assert cells.dim
        with self.working_on(tree.Name(line.target.span, f"the missing {name}")), self.levels.pinning({}):
            law = observed.law_of(self, line, dim, missing).restrict(cells)
        unknown = line.target.link.inverse(self.declare(line, suffixed(name, "missing"), cells.dim, law))
        self.imputed[name] = unknown, cells.dim
        slots = Index(f"{name}_slot", np.maximum(np.cumsum(missing) - 1, 0), dim, cells.dim)
        completed = call("if_else", Data(f"{name}_is_missing", missing, dim), take(unknown, slots), value)
        self.names[completed] = f"{name}_complete"
        return completed

    def _settle(self, target: Target, left: Expr, dim: Dim | None, law: Law, line: Stochastic) -> None:
        """Record what a name stands for, given the value of its left side."""
        if target.link is not IDENTITY and (law.family.discrete or not law.range().within(target.link.image.range)):
            cause = f"{target.span.text} is continuous and {target.link.image.description}; {law.family.name} is not"
            raise SpecError(cause, line.right.span, "use a distribution such as Gamma, or add lower=0")
        value = target.link.inverse(left)
        self._values[target.name] = value, dim
        if value.children:
            self.names.setdefault(value, target.name)

    def _plain(self, line: Stochastic, target: Target, dim: Dim | None, law: Law, joint: Ordered | None = None) -> Expr:
        left = self.declare(line, _sampled_name(target), dim, law, joint)
        self._settle(target, left, dim, law, line)
        return left

    def _single(self, line: Stochastic) -> None:
        target, options = line.target, line.distribution.options
        if line.distribution.is_ordinal:
            cause = f"{line.distribution.name} is only for an observed column"
            raise SpecError(cause, line.right.span, "use `hdsl predict`")
        if cuts := observed.cut_points(self, target.name):
            self._cut_points(line, cuts)
            return
        dim = self.dim_of(target.keys)
        law = (
            self._serial_law(line, dim)
            if self.states.is_serial(target.name)
            else build_law(self, line.distribution, dim)
        )
        if "order" in options:
            name = _sampled_name(target)
            self._settle(target, runs.in_order(self, line, name, dim, law, partial(self.declare, line)), dim, law, line)
        elif not options.keys() & {"ref", "sum"}:
            self._plain(line, target, dim, law)
        elif dim is None or dim.size < 2 or law.ends() != (None, None) or options.keys() >= {"ref", "sum"}:
            cause = "ref= or sum= needs an unbounded distribution over two or more levels, and not both at once"
            raise SpecError(cause, line.right.span, f'write {target.name}[g] ~ Normal(0, 5, ref="label")')
        else:
            constrain = self._with_reference if "ref" in options else self._summing_to_zero
            self._settle(target, constrain(line, dim, law), dim, law, line)

    def _serial_law(self, line: Stochastic, dim: Dim | None) -> Law:
        """It reads the unknown's own elements, for which a variable stands until the law has given their range."""
        target, distribution = line.target, line.distribution
        assert distribution.family
        name, (low, high) = _sampled_name(target), distribution.family.support.range
        if levels := categories.levels_of(self, tree.Name(target.span, target.name)):
            low, high = min(level_codes(levels)), max(level_codes(levels))
        for key in distribution.options.keys() & {"lower", "upper"}:
            if bound := tree.literal_number(distribution.options[key]):
                low, high = (max(low, bound.value), high) if key == "lower" else (low, min(high, bound.value))
        stand_in = Var(name, dim, low, high, distribution.family.discrete)
        self._values[target.name] = target.link.inverse(stand_in), dim
        try:
            with self.apart(target.name):
                law = build_law(self, distribution, dim)
        finally:
            del self._values[target.name]
            self.forget(stand_in)
        parts = (part for part in walk(law.exprs) if name in part.vars)
        if not all(part.dim and isinstance(part, Var | Apply | Take) for part in parts):
            raise read_whole(target.name, line.right)
        if any(end and name in end.vars for end in law.ends()):
            cause = f"the least or greatest value of {target.name} depends on its own lag, which hdsl cannot follow"
            raise SpecError(cause, line.right.span, "use a distribution whose bounds are fixed, such as Poisson")
        var = Unknown.of(name, dim, law).var
        return law.map(lambda expr: substitute(expr, {name: var}))

    def _dirichlet(self, line: Stochastic) -> None:
        dim = self.dim_of(line.target.keys)
        shares = runs.dirichlet(self, line, dim, partial(self.declare, line))
        self._values[line.target.name] = shares, dim
        self.names.setdefault(shares, line.target.name)

    def _structured(self, line: Stochastic) -> None:
        self._settle(line.target, *structured.declare(self, line), Law(NORMAL, (ZERO, ONE)), line)

    def _cut_points(self, line: Stochastic, cuts: Dim) -> None:
        target, groups = line.target, self.dim_of(line.target.keys)
        law = build_law(self, line.distribution, groups)
        is_bounded = target.link is not IDENTITY or line.distribution.options or law.ends() != (None, None)
        if is_bounded or (groups and groups.is_rows):
            fix = f"write {target.name} ~ Normal(0, 5), or {target.name}[item] for a set in each level of a grouping"
            raise SpecError("cut points take one unbounded prior", line.right.span, fix)
        if groups:
            labels = [f"{level}, {cut}" for level in groups.labels for cut in cuts.labels]
            owners, cuts = np.arange(len(labels)) // cuts.size, Dim(f"{groups.name}_{cuts.name}", len(labels), labels)
            law = law.restrict(Index(groups.name, owners, cuts, groups))
        self._plain(line, target, cuts, law, Ordered(cuts, groups.size if groups else 1))

    def _with_reference(self, line: Stochastic, dim: Dim, law: Law) -> Expr:
        node, name = line.distribution.options["ref"], line.target.name
        if (label := literal_label(self, node)) is None:
            raise SpecError("ref= takes a label", node.span, f'write ref="{node.span.text}"')
        keys, among, levels = self.levels.keys(dim), np.arange(dim.size), dim
        if label not in dim.labels and len(listed := list(filter(self.levels.is_listed, keys))) == 1:
            among, levels = self.levels.groupings[dim].parts[keys.index(listed[0])], self.levels.dim((listed[0],))
        is_free = among != find_label(label, levels.labels, levels.name, node)
        free = Dim(dim.name, int(is_free.sum()), [dim.labels[level] for level in np.flatnonzero(is_free)])
        if levels is not dim:
            self.levels.add_part(free, dim, is_free)
        values = self.declare(
            line, suffixed(name, "free"), free, law.restrict(Index("level", np.flatnonzero(is_free), free, dim))
        )
        slots = Index(f"{name}_slot", np.maximum(np.cumsum(is_free) - 1, 0), dim, free)
        return Data(f"{name}_is_estimated", is_free, dim) * take(values, slots)

    def _summing_to_zero(self, line: Stochastic, dim: Dim, law: Law) -> Expr:
        node = line.distribution.options["sum"]
        if not (isinstance(node, tree.Number) and node.value == 0):
            raise SpecError("only sum=0 is possible", node.span, "write sum=0, and add an intercept")
        raw = self.declare(line, suffixed(line.target.name, "raw"), dim, law)
        return raw - total(raw, dim) / dim.count

    def _density(self, line: Stochastic) -> None:
        distribution = line.distribution
        lower, upper = (
            argument(self, distribution, key, distribution.options[key], REAL, None)
            if key in distribution.options
            else None
            for key in ("lower", "upper")
        )
        for target in line.targets:
            self._plain(line, target, None, Law(FLAT, (), lower, upper))

    def _add_density(self, line: Stochastic) -> None:
        density = argument(self, line.distribution, "density", line.distribution.args["density"], REAL, None)
        self.factors.append(Factor(f"prior_{line.target.name}", call("log", density), None))

    def _lkj(self, line: Stochastic) -> None:
        name = line.target.name
        users = [
            other
            for other in self.scope.unknowns.values()
            if getattr(other.distribution.args.get("corr"), "text", None) == name
        ]
        if len({len(other.targets) for other in users}) != 1 or line.target.link is not IDENTITY:
            cause = f"'{name}' must be the corr= of an MvNormal, or of several of one size"
            raise SpecError(cause, line.target.span, f"write a[g], b[g] ~ MvNormal([0, 0], sd=[s1, s2], corr={name})")
        eta = argument(self, line.distribution, "eta", line.distribution.args["eta"], POSITIVE, None)
        effects = [target.name for target in min(users, key=lambda other: other.new).targets]
        unknowns, self._cholesky[name] = correlated.lkj(name, len(effects), eta, self.names)
        self.declared += unknowns
        self._values[name] = correlated.correlations(effects, self._cholesky[name])
        self.names.setdefault(self._values[name][0], name)

    def _correlated(self, line: Stochastic) -> None:
        distribution, dim = line.distribution, self.dim_of(line.target.keys)
        means, sds = (
            [argument(self, distribution, key, item, domain, dim) for item in distribution.args[key].children]
            for key, domain in (("mean", REAL), ("sd", POSITIVE))
        )
        corr = distribution.args["corr"]
        if isinstance(corr, tree.Name) and self.scope.is_correlation(corr):
            self.unknown(corr)
            factor = self._cholesky[corr.text]
        elif len(line.targets) == 2:
            factor = correlated.pair_factor(argument(self, distribution, "corr", corr, CORRELATION, dim))
        else:
            raise SpecError(
                "three or more effects need a correlation matrix", corr.span, "write corr=R, with R ~ LKJ(2)"
            )
        correlated.chain(means, sds, factor, lambda position, law: self._plain(line, line.targets[position], dim, law))

"""A program as the relations of a JAGS model.

JAGS has neither factors nor flat priors. A factor becomes an observed 0 with a Poisson mean of `ceiling - term`,
and a flat prior a Normal so wide that float64 cannot tell them apart. Both are exact within limits that `Check`s watch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hdsl.arrays import Floats
from hdsl.distributions import Law
from hdsl.distributions.categorical import CATEGORICAL, codes_of, logits_of
from hdsl.distributions.continuous import FLAT, GAMMA, INV_GAMMA
from hdsl.distributions.discrete import BERNOULLI, BINOMIAL, POISSON
from hdsl.distributions.maths import exp, log
from hdsl.distributions.ordinal import ORDERED_LOGISTIC
from hdsl.expr import (
    ONE,
    ZERO,
    Apply,
    Const,
    Data,
    Dim,
    Expr,
    Reduce,
    Var,
    call,
    evaluate,
    range_of,
    sum_of,
    total,
    walk,
)
from hdsl.expr.build import argument_of
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Factor, Observation, Program, Unknown, shown, suffixed
from hdsl.ir.domains import Ordered

from ..poles import has_runs, with_poles
from .dialect import FRAGILE, SPELLINGS, TRUNCATED_IN_LOGS, Native
from .powers import power

FLAT_PRECISION = 1e-200
FLAT_REACH = 1e90  # this far out, the stand-in's log density has fallen by less than 1e-20
HEADROOM, HEADROOM_PER_UNIT = 1e4, 100  # a ceiling must clear its term by far, and yet leave it digits
CHECK_LIMIT = 0.5
LEAST_LOG_MASS = -20
FAR_LOGIT = 200


@dataclass(frozen=True)
class Relation:
    """`left ~ distribution(args) T(lower, upper)`; with no distribution, `left <- args[0]`."""

    left: Expr
    distribution: str | None
    args: tuple[Expr, ...]
    lower: Expr | None = None
    upper: Expr | None = None
    comment: str = ""

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.left, *self.args, *(end for end in (self.lower, self.upper) if end))

    def map(self, change: Callable[[Expr], Expr]) -> Relation:
        lower, upper = (end and change(end) for end in (self.lower, self.upper))
        return replace(self, args=tuple(map(change, self.args)), lower=lower, upper=upper)


@dataclass(frozen=True)
class Check:
    """A node that stays below CHECK_LIMIT for as long as a stand-in is exact."""

    relation: Relation
    doubt: str


def has_spelling(law: Law, *, idiomatic: bool = False) -> bool:
    """Whether one of JAGS's own distributions is exact for the law."""
    if law.family.name not in SPELLINGS or law.zero_inflated:
        return False
    if law.truncated and (law.family.ends or law.family is BERNOULLI):
        return False
    return idiomatic or not ((law.vars and law.family.name in FRAGILE) or _loses_mass(law))


def unspelled(program: Program) -> list[Unknown | Observation | Factor]:
    """The rows, factors and priors that JAGS is given as a log density, by the zeros trick."""
    rows = (rows for rows in program.observations if rows.censored or rows.weights or not has_spelling(rows.law))
    return [*with_poles(program), *(u for u in program.unknowns if u.is_serial), *rows, *program.factors]


def _loses_mass(law: Law) -> bool:
    """Whether JAGS may find that the truncation keeps no mass, under the prior or under a conjugate update."""
    if not law.truncated:
        return False
    if law.family.name not in TRUNCATED_IN_LOGS:
        return True
    return all(law.ends()) and (bool(law.vars) or range_of(law.log_mass()).low < LEAST_LOG_MASS)


class Graph:
    """`starts` gives each unknown's values, shaped (chain, size). `idiomatic` puts the usual spelling before speed."""

    def __init__(self, program: Program, starts: Mapping[str, Floats], *, idiomatic: bool) -> None:
        self.relations: list[Relation] = []
        self.checks: list[Check] = []
        self.inits: dict[Expr, Floats] = {}  # for each node that JAGS samples
        self.hints = dict(program.names)
        self._starts, self._idiomatic = dict(starts), idiomatic
        self._factors = list(program.factors)
        self._inverses: dict[Expr, Expr] = {}
        priors = []
        for unknown in program.unknowns:
            if unknown.size:
                priors.append(self._unknown(unknown))
        for observation in program.observations:
            if observation.dim is None or observation.dim.size:
                self._observation(observation)
        for factor in self._factors if idiomatic else _merged(self._factors):
            self._zeros(factor, "A term that JAGS has no distribution for")
        self.relations += [relation for relations in reversed(priors) for relation in relations]

    def _native(self, left: Expr, name: str, law: Law) -> Relation | None:
        """The statement in one of JAGS's own distributions, if there is one that is exact."""
        if not has_spelling(law, idiomatic=self._idiomatic):
            return None
        spell = SPELLINGS[law.family.name]
        native: Native = spell(lambda expr, exponent: power(expr, exponent, self._inverses), *law.args)
        if native.hides_sign:
            self._factors.append(Factor(name, law.walls(), left.dim))
        lower = law.ends()[0] if native.halved or law.lower else None
        return Relation(left, native.name, native.args, lower, law.upper and law.ends()[1])

    def _observation(self, observation: Observation) -> None:
        law, dim, name = observation.law, observation.dim, observation.name
        if law.family is ORDERED_LOGISTIC and observation.plain and len(law.args) == 3:
            eta, cuts, least = law.args
            category = _known(name, observation.value - least + 1, dim)
            self.relations.append(Relation(category, "dordered.logit", (eta, cuts)))
        elif observation.plain and (chances := self._chances(law)):
            places = np.searchsorted(np.sort(codes_of(law)), evaluate(observation.value)) + 1
            self.relations.append(Relation(Data(name, places, dim), "dcat", (chances,)))
        elif observation.censored:
            factor = Factor(f"{name}_censored", observation.log_density(), dim)
            self._zeros(factor, "The chance of a value beyond the limit", is_chance=True)
        elif not (observation.weights or self._rounds_to_impossible(observation)) and (
            relation := self._native(_known(self._name_of(observation), observation.value, dim), name, law)
        ):
            self.relations.append(relation)
        else:
            kind = "hurdle " if law.is_hurdle else "zero-inflated " if law.zero_inflated else ""
            words = f"The {'weighted ' if observation.weights else ''}{kind}{law.family.name} log likelihood"
            self._zeros(Factor(name, observation.log_density(), dim), words, is_chance=law.family.discrete)

    def _chances(self, law: Law) -> Expr | None:
        """The argument of dcat, in the order of the codes. None if a logit starts near where its exp would overflow."""
        if law.family is not CATEGORICAL or not law.vars:
            return None
        logits = [logits_of(law)[at] for at in np.argsort(codes_of(law))]
        if not self._idiomatic and any(np.abs(evaluate(logit, self._starts)).max() > FAR_LOGIT for logit in logits):
            return None
        return Apply("c", *(argument_of("log", logit) or exp(logit) for logit in logits))  # JAGS's own c()

    def _rounds_to_impossible(self, observation: Observation) -> bool:
        """Whether a count starts near where its chance or rate rounds to 0 or 1, which JAGS would take for a wall."""
        law, counts = observation.law, evaluate(observation.value)
        if self._idiomatic or law.family not in (BERNOULLI, BINOMIAL, POISSON):
            return False
        mean, most = evaluate(law.args[-1], self._starts), law.natural_ends()[1]
        is_sure = most is not None and ((mean > 1 - 1e-10) & (counts < evaluate(most, self._starts))).any()
        return bool(is_sure or ((mean < 1e-200) & (counts > 0)).any())

    def _name_of(self, observation: Observation) -> str:
        value = observation.value
        return f"{observation.name}_transformed" if value.children and value not in self.hints else observation.name

    def _unknown(self, unknown: Unknown) -> list[Relation]:
        var, law, start = unknown.var, unknown.law, self._starts[unknown.name]
        if isinstance(unknown.domain, Ordered):
            assert not has_runs(unknown)
            raw, relations = self._part(var, "unsorted", law, start)
            return [*relations, Relation(var, None, (call("sort", raw),))]
        if unknown.is_serial:  # an element that points at itself would be a directed cycle
            return self._with_density_apart(unknown)
        if law.family is INV_GAMMA and law.plain:
            inverse, relations = self._part(var, "inverse", Law(GAMMA, law.args), 1 / start)
            self._inverses[var] = 1 / inverse
            return [*relations, Relation(var, None, (1 / inverse,))]
        if law.zero_inflated:  # as a mixture, since a slice sampler would never cross from the counts to a distant 0
            least = evaluate(law.ends()[0] or ZERO, self._starts)
            count, counts = self._part(var, "count", replace(law, zero_inflated=None), np.maximum(start, least))
            kept, chances = self._part(var, "kept", Law(BERNOULLI, (1 - law.zero_inflated,)), np.sign(start))
            return [*counts, *chances, Relation(var, None, (kept * count,))]
        if (listed := self._chances(law)) and sorted(codes_of(law)) == list(range(1, len(listed.children) + 1)):
            self.inits[var] = start
            return [Relation(var, "dcat", (listed,))]
        if relation := self._native(var, var.name, law):
            self.inits[var] = start
            return [relation]
        return self._with_density_apart(unknown)

    def _with_density_apart(self, unknown: Unknown) -> list[Relation]:
        var, law, start = unknown.var, unknown.law, self._starts[unknown.name]
        self._factors.append(Factor(var.name, unknown.log_density(), var.dim))
        low, high = law.ends()
        if not law.family.discrete:
            self.inits[var] = start
            return [self._flat(var, low, high, "" if law.family is FLAT else "; its density is added apart")]
        real = Var(suffixed(var.name, "unrounded"), var.dim)
        self.inits[real] = start
        flat = self._flat(real, low and low - 0.5, high and high + 0.5, "; its probability is added apart")
        return [flat, Relation(var, None, (call("round", real),))]

    def _part(self, var: Var, suffix: str, law: Law, start: Floats) -> tuple[Var, list[Relation]]:
        """An unknown that JAGS samples in another's place."""
        part = Unknown.of(suffixed(var.name, suffix), var.dim, law)
        self._starts[part.name] = start
        return part.var, self._unknown(part)

    def _flat(self, var: Var, low: Expr | None, high: Expr | None, remark: str) -> Relation:
        comment = f"A flat prior{remark}"
        if low and high:
            self._factors.append(Factor(var.name, log(high - low), var.dim))  # takes back the Uniform's constant
            return Relation(var, "dunif", (low, high), comment=comment)
        doubt = f"{shown(var.name)} went so far out that JAGS's stand-in for a flat prior is no longer flat"
        self._check(var.name, _largest(call("abs", var)) / FLAT_REACH, doubt)
        return Relation(var, "dnorm", (ZERO, Const(FLAT_PRECISION)), low, high, comment)

    def _zeros(self, factor: Factor, words: str, *, is_chance: bool = False) -> None:
        """The log of a chance is never above 0, so its ceiling needs no check."""
        if not factor.vars or (factor.dim and not factor.dim.size):
            return
        (term,) = stabilise([factor.term if factor.term.dim else total(factor.term, factor.dim)])
        ceiling: Expr = ONE
        if not is_chance:
            sizes = np.abs(evaluate(term, self._starts))
            highest = float(HEADROOM + HEADROOM_PER_UNIT * np.max(sizes, initial=0, where=np.isfinite(sizes)))
            ceiling = Data(f"{factor.name}_ceiling", float(f"{highest:.1g}"), None)
            doubt = f"the term for {shown(factor.name)} neared the ceiling that JAGS needs, which may cut the posterior"
            self._check(factor.name, _largest(term) / ceiling, doubt)
        if term.children:
            self.hints.setdefault(term, f"{factor.name}_log_density")
        zero = _known(f"{factor.name}_zero", ZERO, term.dim)
        self.relations.append(Relation(zero, "dpois", (ceiling - term,), comment=f"{words}, by the zeros trick"))

    def _check(self, name: str, share: Expr, doubt: str) -> None:
        node = Var(suffixed(name, "check"))
        if any(check.relation.left is node for check in self.checks):
            node = Var(suffixed(name, f"check_{len(self.checks) + 1}"))
        self.checks.append(Check(Relation(node, None, (share,)), doubt))


def _known(name: str, value: Expr, dim: Dim | None) -> Data:
    """A node of its own for an observed left side, since a column may be a predictor too."""
    return Data(name, np.broadcast_to(evaluate(value), dim.size if dim else ()), dim)


def _largest(expr: Expr) -> Expr:
    return Reduce("max", expr) if expr.dim else expr


def _merged(factors: list[Factor]) -> list[Factor]:
    """Factors over the same scalars become one sum. The others stay apart, so that an element's update reads few."""
    apart: list[Factor] = []
    shared: dict[frozenset[str], list[Factor]] = {}
    for factor in factors:
        reads_vector = any(isinstance(node, Var) and node.dim for node in walk([factor.term]))
        (apart if reads_vector else shared.setdefault(factor.vars, [])).append(factor)
    return apart + [Factor(same[0].name, sum_of(total(f.term, f.dim) for f in same), None) for same in shared.values()]

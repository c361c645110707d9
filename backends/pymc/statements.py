"""Choose the PyMC statements for a program: its own distributions where they serve, and potentials elsewhere.

Each continuous unknown gets the transform that `hdsl.density.Density` gives it, so the two share one unconstrained
space: hdsl supplies starting points there, and maps the draws back.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from hdsl.expr import ZERO, Const, Dim, Expr, Var, call, total
from hdsl.expr.stabilise import stabilise
from hdsl.ir import Factor, Observation, Program, Unknown, suffixed
from hdsl.ir.domains import Domain, Ordered

from ..poles import has_runs
from .dialect import Spelling, base_spelling, bounds, spelling
from .tails import with_tails_written_out

LARGEST_COUNT = Const(2**53)  # float64 holds no larger whole number exactly
JOINT: dict[type[Domain], str] = {Ordered: "ordered"}


@dataclass(frozen=True)
class Statement:
    """`pm.<kind>(name, value, **arguments, **options, dims=dim)`. It defines `var`, if it has one."""

    kind: str
    name: str
    dim: Dim | None
    var: Var | None = None
    value: Expr | None = None
    arguments: Mapping[str, Expr] = field(default_factory=dict)
    options: tuple[str, ...] = ()
    checked: bool = False  # an argument may leave its domain, so PyMC must test it

    @property
    def exprs(self) -> list[Expr]:
        return [part for part in (self.var, self.value, *self.arguments.values()) if part]

    def map(self, change: Callable[[Expr], Expr]) -> Statement:
        arguments = {key: change(argument) for key, argument in self.arguments.items()}
        return replace(self, value=self.value and change(self.value), arguments=arguments)


def _own_spelling(unknown: Unknown) -> Spelling | None:
    """No distribution of PyMC's can read its own value."""
    return None if unknown.is_serial else spelling(unknown.law)


def sampled_as(unknown: Unknown) -> tuple[Var, Expr]:
    """The variable that PyMC samples for an unknown, and its value given the unknown's."""
    low, high = unknown.law.ends()
    var = unknown.var
    if _own_spelling(unknown) or var.discrete or bool(low) == bool(high) or low is ZERO:
        return var, var
    return Var(suffixed(unknown.name, "gap"), var.dim, 0), var - low if low else (high or ZERO) - var


def model_statements(program: Program) -> Iterator[Statement]:
    assert not any(map(has_runs, program.unknowns))
    for unknown in program.unknowns:
        yield from _unknown(unknown)
    for observation in program.observations:
        yield _observation(observation, rewritten=any(factor.dim for factor in program.factors))
    for factor in program.factors:
        yield _potential(factor)


def _potential(factor: Factor) -> Statement:
    (term,) = stabilise([factor.term if factor.term.dim else total(factor.term, factor.dim)])
    return Statement("Potential", factor.name, None, value=with_tails_written_out(term))


def _random(var: Var, spelled: Spelling, options: tuple[str, ...] = (), checked: bool = False) -> Statement:
    return Statement(spelled.name, var.name, var.dim, var, None, spelled.arguments, options, checked)


def _unknown(unknown: Unknown) -> Iterator[Statement]:
    var, law = unknown.var, unknown.law
    transform = JOINT.get(type(unknown.domain))
    options = (f"transform=pm.distributions.transforms.{transform}",) if transform else ()
    if spelled := _own_spelling(unknown):
        yield _random(var, spelled, options, checked=var.discrete or law.walls() is not ZERO)
        return
    # A flat law over the support, and a potential for the shape.
    (low, high), term, (sampled, _) = law.ends(), unknown.log_density(), sampled_as(unknown)
    if var.discrete:
        low, high = low or -LARGEST_COUNT, high or LARGEST_COUNT
        if law.zero_inflated and low is not ZERO:
            term += call("log_indicator", call("or", call("eq", var, 0), call("ge", var, low)))
            low = ZERO
        yield _random(var, Spelling("DiscreteUniform", {"lower": low, "upper": high}), checked=True)
        term += call("log", high - low + 1)
    elif low and high:
        yield _random(var, Spelling("Uniform", {"lower": low, "upper": high}))
        term += call("log", high - low)
    else:
        yield _random(sampled, Spelling("HalfFlat" if low or high else "Flat", {}), options)
        if sampled is not var:
            yield Statement("Deterministic", var.name, var.dim, var, low + sampled if low else (high or ZERO) - sampled)
    if term is not ZERO:
        yield _potential(Factor(f"{unknown.name}_prior", term, unknown.dim))


def _observation(observation: Observation, rewritten: bool) -> Statement:
    law, name = observation.law, f"{observation.name}_{'censored' if observation.censored else 'observed'}"
    spelled = spelling(law)
    # PyMC recomputes a count's normalising constant at every step. That is the price of a model that can also
    # simulate data, which a rewritten one cannot anyway.
    slow = rewritten and law.family.discrete
    is_unusual = observation.censored or observation.weights or observation.value.dim is not observation.dim
    if spelled is None or slow or is_unusual:
        return _potential(Factor(name, observation.log_density(), observation.dim))
    ordinal = spelled.name == "OrderedLogistic"
    arguments = {**spelled.arguments, "observed": observation.value - law.args[2] if ordinal else observation.value}
    options = ("compute_p=False",) if ordinal else ()
    return Statement(spelled.name, name, observation.dim, None, None, arguments, options, law.walls() is not ZERO)


def prediction_statements(unknown: Unknown) -> Iterator[Statement]:
    """Statements that draw from the law. Only their draws matter, so PyMC's own distributions always serve."""
    var, law = unknown.var, unknown.law
    if spelled := spelling(law):
        yield _random(var, spelled)
    elif law.zero_inflated:
        count = Unknown.of(suffixed(var.name, "count"), var.dim, replace(law, zero_inflated=None))
        kept = Var(suffixed(var.name, "kept"), var.dim, 0, 1, True)
        yield from prediction_statements(count)
        yield _random(kept, Spelling("Bernoulli", {"p": 1 - law.zero_inflated}))
        yield Statement("Deterministic", var.name, var.dim, var, kept * count.var)
    elif law.truncated:
        base, whole = base_spelling(law), Var(suffixed(var.name, "untruncated"), var.dim)
        yield Statement(f"{base.name}.dist", whole.name, None, whole, arguments=base.arguments)
        yield _random(var, Spelling("Truncated", {"dist": whole, **bounds(law)}))
    else:
        yield _random(var, base_spelling(law))

"""Which names of a spec are made from their own lags, and which of those loops hdsl can follow."""

from collections.abc import Iterator, Set
from dataclasses import dataclass

from hdsl.binding.lags import require_first
from hdsl.binding.scope import Scope
from hdsl.errors import SpecError
from hdsl.semantics.expressions import is_lag
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree


@dataclass(frozen=True)
class Loop:
    """Names that all depend on one another, and the lags through which they do. At most one is an unknown."""

    names: tuple[str, ...]  # an unknown comes first
    lags: tuple[tree.Call, ...]
    unknown: str | None


def loops_of(scope: Scope) -> list[Loop]:
    rights = {name: line.right for name, line in scope.spec.definitions.items()}
    rights |= {name: line.inputs for name, line in scope.unknowns.items() if line.distribution.name != "Density"}
    lags = {name: [part for part in right.descendants() if is_lag(part)] for name, right in rights.items()}
    if not any(lags.values()):
        return []
    reads = {name: _names(right) & rights.keys() for name, right in rights.items()}
    found = []
    for names in _cycles(reads, [name for name in rights if lags[name]]):
        members = sorted((name for name in rights if name in names), key=lambda name: name not in scope.unknowns)
        own = tuple(dict.fromkeys(lag for name in members for lag in lags[name] if _names(lag.args[0]) & names))
        unknowns = [name for name in members if name in scope.unknowns]
        if own:
            found.append(Loop(tuple(members), own, unknowns[0] if unknowns else None))
            derived = {name: reads[name] & names - {*unknowns} for name in members if name not in unknowns}
            _require_simple(scope, found[-1], unknowns, next(_cycles(derived, list(derived)), set()))
    return found


def _names(node: tree.Node) -> set[str]:
    return {name.text for name in names_in(node)}


def _cycles(reads: dict[str, set[str]], among: list[str]) -> Iterator[set[str]]:
    """The strongly connected parts that hold one of these names and a cycle."""
    readers = {name: {other for other in reads if name in reads[other]} for name in reads}
    seen = set[str]()
    for name in among:
        if name not in seen and (part := _reached(reads, name) & _reached(readers, name)):
            seen |= part
            yield part


def _reached(links: dict[str, set[str]], start: str) -> set[str]:
    found, pending = set[str](), [start]
    while pending:
        fresh = links[pending.pop()] - found
        found |= fresh
        pending += fresh
    return found


def _require_simple(scope: Scope, loop: Loop, unknowns: list[str], recursive: Set[str]) -> None:
    first = loop.lags[0]
    if len(unknowns) > 1:
        cause = f"{unknowns[0]} and {unknowns[1]} each depend on the other's past, which hdsl cannot follow"
        fix = "give each a noise term, as in e[t] ~ Normal(0, 1), and define the states from those with = lines"
        raise SpecError(cause, first.span, fix)
    if unknowns and recursive:
        cause = f"{min(recursive)} reads its own lag and that of {unknowns[0]}, whose line reads {min(recursive)}"
        fix = f"give the noise a line, as in e[t] ~ Normal(0, 1), and define {unknowns[0]} from it with ="
        raise SpecError(cause, first.span, fix)
    if unknowns and (
        (line := scope.unknowns[unknowns[0]]).new or line.distribution.options.keys() & {"ref", "sum", "order"}
    ):
        cause = f"{unknowns[0]} reads its own lag, so it cannot be new, or take ref=, sum= or order="
        raise SpecError(cause, line.right.span, "remove that; `hdsl predict --ahead` gives its later values")
    if unknowns and not line.target.keys:
        raise SpecError(f"{unknowns[0]} is a single value, with no lag", first.span, f"write {unknowns[0]}[t] ~")
    if unknowns and (line.distribution.family is None or line.along):
        raise SpecError(
            f"{line.distribution.name} cannot read the lag of {unknowns[0]}",
            first.span,
            "use a distribution such as Normal",
        )
    for lag in loop.lags:
        require_first(lag)
        if any(isinstance(part, tree.Name) and part.text in loop.names for part in scope.reach(lag.named["first"])):
            cause = "first= is the value before a series begins, so it cannot be made from that series"
            raise SpecError(cause, lag.named["first"].span, "use a number, a column or an unknown of its own")

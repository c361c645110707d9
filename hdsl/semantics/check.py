"""Check a spec's statements, and report all of their problems together."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from hdsl.errors import Source, SpecError, raise_together
from hdsl.semantics import links
from hdsl.semantics.arguments import match_distribution
from hdsl.semantics.expressions import check_expression, reads_as_recorded
from hdsl.semantics.formulas import calls
from hdsl.semantics.formulas import inner as coded
from hdsl.semantics.spec import Definition, Spec, Stochastic, Target
from hdsl.semantics.structures import check_left_side
from hdsl.syntax import tree, unparse

MAX_NAMES = 1000
MAX_LAYERS = 100
MAX_CORRELATED = 30


def check_spec(source: Source, lines: tuple[tree.Line, ...]) -> Spec:
    errors: list[SpecError] = []
    stochastics: dict[str, Stochastic] = {}
    definitions: dict[str, Definition] = {}
    for line in lines:
        try:
            if isinstance(line, tree.DataLine):
                errors += check_expression(line.where) if line.where else ()
            elif isinstance(line, tree.DefinitionLine):
                is_several = isinstance(line.left, tree.ListOf) and calls(line.right, "levels")
                for left in line.left.children if is_several else [line.left]:
                    definition = Definition.of(_target(left), line.right)
                    errors += () if definition.is_levels else _check_definition(definition)
                    _declare(definitions, definition.target, definition)
            else:
                for statement in _stochastics(line):
                    errors += [error for part in statement.right.children for error in check_expression(part)]
                    for target in statement.targets:
                        _declare(stochastics, target, statement)
        except SpecError as error:
            errors.append(error)
    for name, definition in definitions.items():
        if definition.is_levels:
            definitions[name] = replace(definition, count=_count(definition.right, definitions))
            errors += _check_levels(definitions[name])
    spec = Spec(source, lines, stochastics, definitions)
    if (count := len(stochastics) + len(definitions)) > MAX_NAMES:
        cause = f"this defines {count:,} names, and the limit for a spec is {MAX_NAMES:,}"
        raise SpecError(cause, source.name, "use a grouping, as in b[g], in place of many lines")
    errors += _cycles(spec)
    if not errors and not stochastics:
        errors.append(SpecError("the spec has no ~ statement", source.name, "add one, such as y ~ Normal(mu, sigma)"))
    raise_together(errors)
    return spec


def _declare[T: (Stochastic, Definition)](declared: dict[str, T], target: Target, statement: T) -> None:
    if earlier := declared.get(target.name):
        cause = f"'{target.name}' is already defined on line {earlier.target.span.line}"
        raise SpecError(cause, target.span, f"give one of them a second name, such as {target.name}0")
    declared[target.name] = statement


def _stochastics(line: tree.StochasticLine) -> list[Stochastic]:
    distribution = match_distribution(line.right)
    targets = tuple(map(_target, line.left))
    if distribution.name == "MvNormal":
        if len(targets) < 2 or len({target.keys for target in targets}) > 1:
            fix = "write a[g], b[g] ~ MvNormal([m1, m2], sd=[s1, s2], corr=R)"
            raise SpecError("MvNormal needs two or more names with the same grouping", line.span, fix)
        if len(targets) > MAX_CORRELATED:
            cause = f"this correlates {len(targets)} effects, and the limit is {MAX_CORRELATED}"
            raise SpecError(cause, line.span, "split them into independent blocks")
        for key in ("mean", "sd"):
            items = distribution.args[key]
            if not isinstance(items, tree.ListOf) or len(items.items) != len(targets):
                cause = f"MvNormal's {key} must be a list of {len(targets)}"
                raise SpecError(cause, items.span, "give one for each name on the left, in square brackets")
    elif distribution.structure:
        for target in targets:
            check_left_side(Stochastic((target,), distribution, line.new))
    elif distribution.name in ("Density", "LKJ") and (line.new or any(target.keys for target in targets)):
        cause = f"{distribution.name} is only for unknowns with no grouping"
        raise SpecError(cause, line.span, "use a named distribution here")
    if distribution.name in ("MvNormal", "Density"):
        return [Stochastic(targets, distribution, line.new)]
    return [Stochastic((target,), distribution, line.new) for target in targets]


def _target(left: tree.Node) -> Target:
    link, inner = _link(left)
    name, keys = (inner.base, inner.indices) if isinstance(inner, tree.Subscript) else (inner, ())
    if not isinstance(name, tree.Name):
        fix = "write a name x, or log(x), logit(x), probit(x), cloglog(x), 1/x, x^2 or 1/x^2"
        raise SpecError("this cannot be a left side", left.span, fix)
    groupings = tuple(key for key in keys if isinstance(key, tree.Name))
    if len(set(groupings)) < len(keys):
        fix = f"write {name.text}[group] for all levels; ref= fixes one level at 0"
        raise SpecError("a left side takes only columns in its brackets, each once", inner.span, fix)
    return Target(name.text, groupings, link, left.span)


def _link(left: tree.Node) -> tuple[links.Link, tree.Node]:
    match left:
        case tree.Call(function=function, args=(inner,), keywords=()) if function.text in links.NAMED_LINKS:
            return links.NAMED_LINKS[function.text], inner
        case tree.Operation(operator="pow", operands=(inner, tree.Number(value=2))):
            return links.SQUARE, inner
        case tree.Operation(operator="div", operands=(tree.Number(value=1), below)):
            link, inner = _link(below)
            return (links.RECIPROCAL_SQUARE, inner) if link is links.SQUARE else (links.RECIPROCAL, below)
    return links.IDENTITY, left


def _check_definition(definition: Definition) -> Iterator[SpecError]:
    for node in map(coded, definition.formula.variables) if definition.formula else [definition.right]:
        yield from check_expression(node)


def _count(levels: tree.Node, definitions: Mapping[str, Definition]) -> tree.Node | None:
    if not isinstance(levels, tree.Call) or len(levels.args) != 1 or levels.keywords:
        return None
    named = definitions.get(count.text) if isinstance(count := levels.args[0], tree.Name) else None
    return count if tree.literal_number(count) or (named and named.constant and not named.target.keys) else None


def _check_levels(definition: Definition) -> Iterator[SpecError]:
    takes_columns = definition.members and definition.members == definition.right.children
    if not (takes_columns or definition.count) or definition.target.keys or definition.target.link.prefix:
        fix = "write team = levels(home, away), or k = levels(3)"
        yield SpecError("levels(...) takes only columns, or one number", definition.right.span, fix)


def _cycles(spec: Spec) -> Iterator[SpecError]:
    reads: dict[str, dict[str, tree.Name]] = {}
    statements: list[tuple[str, Stochastic | Definition]] = [*spec.stochastics.items(), *spec.definitions.items()]
    for name, statement in statements:
        if isinstance(statement, Definition) or statement.distribution.name != "Density":
            right = statement.right if isinstance(statement, Definition) else statement.inputs
            nodes = right.descendants(lambda node: not reads_as_recorded(node))
            if calls(right, "levels"):  # a response's line may choose among that response's own levels
                nodes = (node for node in nodes if getattr(node, "text", None) not in spec.stochastics)
            reads.setdefault(name, {}).update({node.text: node for node in nodes if isinstance(node, tree.Name)})
    try:
        order = list(TopologicalSorter(reads).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        place = reads[cycle[0]][cycle[1]]
        if len(cycle) == 2:
            fix = f"use a second name here, such as {unparse(place)}0, and give it a line of its own"
            yield SpecError(f"'{cycle[0]}' is defined in terms of itself", place.span, fix)
        else:
            yield SpecError(f"these form a cycle: {' needs '.join(cycle)}", place.span, "remove one of the links")
        return
    layers: dict[str, int] = {}
    for name in filter(spec.definitions.__contains__, order):
        layers[name] = 1 + max((layers.get(read, 0) for read in reads[name]), default=0)
        if layers[name] > MAX_LAYERS:
            cause = f"the definitions are nested more than {MAX_LAYERS} deep, which is the limit"
            yield SpecError(cause, spec.definitions[name].target.span, "build it from fewer layers of definitions")
            return

"""Take a formula apart: the response and what is said of it, the fixed terms, offsets, curves and varying effects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from hdsl.errors import SpecError, did_you_mean
from hdsl.semantics.formulas import calls, expand, inner
from hdsl.semantics.spec import names_in
from hdsl.syntax import tree, unparse

# What may follow the response's |, with the names of its arguments.
ADDITIONS = {
    "trials": ("n",),
    "se": ("s", "sigma"),
    "cens": ("kind", "y2"),
    "trunc": ("lb", "ub"),
    "weights": ("w",),
}
_SURFACE = "leave it out, and add an effect such as f[x, y] ~ GP(sd, length) to the spec"
_REFUSED = {
    **dict.fromkeys(["bs", "ns"], "write s(x) for a curve"),
    **dict.fromkeys(["te", "t2", "ti", "gp"], _SURFACE),
    "Surv": "write time | cens(status == 0), with the condition that marks a censored row",
    "mi": "leave it out, and give the column a ~ line of its own in the spec",
    **dict.fromkeys(["mo", "me", "cs", "mm", "gr", "ar", "ma", "arma", "car"], "leave it out, and edit the spec"),
}
_RENAMED = {"as.factor": "factor", "as.numeric": "I", "ifelse": "if_else", "is.na": "missing", "qlogis": "logit"}
_TRUTHS = {"TRUE": "1", "FALSE": "0"}


@dataclass(frozen=True)
class Block:
    """Effects that vary by one grouping."""

    keys: tuple[tree.Name, ...]
    terms: tree.Node
    correlated: bool


@dataclass(frozen=True)
class Smooth:
    """A curve along `x`, or one for each level of `by`."""

    x: tree.Node
    by: tree.Node | None
    k: tree.Node | None

    @property
    def reads(self) -> list[tree.Node]:
        return [self.x, self.by] if self.by else [self.x]


@dataclass(frozen=True)
class Parts:
    response: tree.Node
    additions: Mapping[str, Mapping[str, tree.Node]]  # with `cbind` as trials
    fixed: tree.Node
    offsets: tuple[tree.Node, ...]
    blocks: tuple[Block, ...]
    smooths: tuple[Smooth, ...]


def parts_of(formula: tree.ModelFormula) -> Parts:
    for node in formula.descendants():
        if isinstance(node, tree.Call) and (name := node.function.text) in _REFUSED:
            raise SpecError(f"{name}(...) is not supported in a formula", node.span, _REFUSED[name])
    response, additions = _in_own_words(formula.response), {}
    for sign, node in _summands(_in_own_words(formula.additions)) if formula.additions else ():
        name, arguments = _addition(node)
        if name in additions or sign == "sub":
            raise SpecError(f"{name}(...) can only be added once", node.span, "join the additions with +")
        additions[name] = arguments
    if calls(response, "cbind"):
        response, additions["trials"] = _successes(response, "trials" in additions)
    kept: list[tuple[str, tree.Node]] = []
    offsets: list[tree.Node] = []
    blocks: list[Block] = []
    smooths: list[Smooth] = []
    for sign, node in _summands(_in_own_words(formula.effects)):
        if sign == "add" and isinstance(node, tree.Call) and calls(node, "s"):
            smooths.append(_smooth(node))
        elif inside := next((part for part in node.descendants() if calls(part, "s")), None):
            raise SpecError("a curve can only be added, as it is", inside.span, "write + s(x) or + s(x, by=g)")
        elif not isinstance(node, tree.Varying) and not calls(node, "offset"):
            kept.append((sign, node))
        elif sign == "sub" or (not isinstance(node, tree.Varying) and len(node.children) != 1):
            raise SpecError("this can only be added, as it is", node.span, "write + (x | g) or + offset(log(t))")
        elif isinstance(node, tree.Varying):
            blocks += [Block(keys, node.terms, node.correlated) for keys in _groupings(node.groups)]
        else:
            offsets += node.children
    used = [response, *(node for own in additions.values() for node in own.values()), *offsets]
    used += [key for block in blocks for key in block.keys]
    used += [smooth.x for smooth in smooths]
    fixed = _sum(formula.effects, kept)
    fixed = tree.mapped(fixed, lambda node: _other_columns(node, used) if calls(node, ".") else node)
    return Parts(response, additions, fixed, tuple(offsets), tuple(blocks), tuple(smooths))


def _in_own_words(root: tree.Node) -> tree.Node:
    def reworded(node: tree.Node) -> tree.Node:
        match node:
            case tree.Name(text=text) if text in _TRUTHS:
                return tree.Number(node.span, _TRUTHS[text])
            case tree.Call(function=tree.Name(text="relevel"), args=(column, *ref)):
                keywords = tuple((tree.Name(node.span, "ref"), label) for label in ref) + node.keywords
                return tree.Call(node.span, tree.Name(node.span, "factor"), (inner(column),), keywords)
            case tree.Call(function=function) if function.text in _RENAMED:
                return replace(node, function=replace(function, text=_RENAMED[function.text]))
        return node

    return tree.mapped(root, reworded)


def _summands(node: tree.Node) -> Iterator[tuple[str, tree.Node]]:
    if isinstance(node, tree.Operation) and node.operator in ("add", "sub"):
        yield from _summands(node.operands[0])
        yield node.operator, node.operands[1]
    else:
        yield "add", node


def _sum(whole: tree.Node, summands: list[tuple[str, tree.Node]]) -> tree.Node:
    if not summands or summands[0][0] == "sub":
        summands = [("add", tree.Number(whole.span, "1")), *summands]
    return reduce(lambda left, part: tree.Operation(whole.span, part[0], (left, part[1])), summands[1:], summands[0][1])


def _other_columns(dot: tree.Node, used: list[tree.Node]) -> tree.Node:
    every = tree.Call(dot.span, tree.Name(dot.span, "columns"), (tree.String(dot.span, "*"),))
    names = dict.fromkeys(name for node in used for name in names_in(node))
    return _sum(dot, [("add", every), *(("sub", name) for name in names)])


def _addition(node: tree.Node) -> tuple[str, dict[str, tree.Node]]:
    name = node.function.text if isinstance(node, tree.Call) else ""
    if not isinstance(node, tree.Call) or name not in ADDITIONS:
        fix = did_you_mean(name, ADDITIONS, f"use {', '.join(f'{known}(...)' for known in ADDITIONS)}")
        raise SpecError("this cannot follow the response's |", node.span, fix)
    params = ADDITIONS[name]
    arguments = dict(zip(params, node.args, strict=False)) | node.named
    if len(arguments) != len(node.children) or arguments.keys() - set(params) or not (node.args or name == "trunc"):
        raise SpecError(f"{name} does not take these arguments", node.span, f"write {name}({', '.join(params)})")
    return name, arguments


def _smooth(node: tree.Call) -> Smooth:
    if len(node.args) > 1:
        raise SpecError("s(...) takes one column, so it cannot be a surface", node.span, _SURFACE)
    if not node.args or node.named.keys() - {"by", "k"}:
        raise SpecError("s does not take these arguments", node.span, "write s(x), with by=g or k=10 if needed")
    by = node.named.get("by")
    if by and not isinstance(by := inner(by), tree.Name):
        raise SpecError(f"{unparse(by)} cannot be a grouping", by.span, "name a column, as in s(x, by=g)")
    return Smooth(node.args[0], by, node.named.get("k"))


def _successes(node: tree.Node, has_trials: bool) -> tuple[tree.Node, dict[str, tree.Node]]:
    if len(node.children) != 2 or has_trials:
        raise SpecError("cbind takes two counts, and no trials()", node.span, "write cbind(successes, failures)")
    successes, failures = node.children
    if isinstance(failures, tree.Operation) and failures.operator == "sub" and failures.operands[1] == successes:
        return successes, {"n": failures.operands[0]}
    return successes, {"n": tree.Operation(node.span, "add", (successes, failures))}


def _groupings(node: tree.Node) -> Iterator[tuple[tree.Name, ...]]:
    """`a/b` gives two: a, and a with b."""
    for term in expand(node).terms or [(node,)]:
        keys = [key for part in term for key in (part.children if calls(part, "interaction") else [inner(part)])]
        for key in (key for key in keys if not isinstance(key, tree.Name)):
            fix = "name a column, as in (1 | g), (1 | a/b) or (1 | a:b)"
            raise SpecError(f"{unparse(key)} cannot be a grouping", key.span, fix)
        yield tuple(key for key in keys if isinstance(key, tree.Name))

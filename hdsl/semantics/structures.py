"""How each prior with structure is written, and along which of its left side's groupings it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hdsl.distributions import Constraint, Convention
from hdsl.distributions.continuous import NORMAL
from hdsl.distributions.family import CORRELATION, FRACTION, POSITIVE
from hdsl.errors import SpecError, closest
from hdsl.expr import Range
from hdsl.semantics.spec import Distribution, Stochastic, Structure
from hdsl.syntax import tree


@dataclass(frozen=True)
class Signature:
    usage: str
    params: Mapping[str, Constraint]  # by position or by name
    optional: Mapping[str, Constraint] = field(default_factory=dict)  # by name
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # words in quotes; the first is the default
    file: str | None = None  # the argument whose file relates the levels; with none, they are numbers or dates
    surface: bool = False  # whether it may run along several groupings
    steps: bool = False  # whether it moves in steps of time, and so can be forecast


BASIS_SIZE = Constraint("a whole number from 4 to 500", Range(4, 500), whole=True)
SIGNATURES = {
    "RandomWalk": Signature("RandomWalk(sd)", {"sd": POSITIVE}, steps=True),
    "AR1": Signature("AR1(rho, sd)", {"rho": CORRELATION, "sd": POSITIVE}, steps=True),
    "Spline": Signature(
        "Spline(sd), with k=10 or slope=1 if needed", {"sd": POSITIVE}, {"k": BASIS_SIZE, "slope": POSITIVE}
    ),
    "GP": Signature(
        'GP(sd, length), with kernel="matern52" if needed',
        {"sd": POSITIVE, "length": POSITIVE},
        choices={"kernel": ("matern32", "exponential", "matern52", "gaussian")},
        surface=True,
    ),
    "ICAR": Signature('ICAR(sd, neighbours="pairs.csv")', {"sd": POSITIVE}, file="neighbours"),
    "BYM2": Signature(
        'BYM2(sd, share, neighbours="pairs.csv")', {"sd": POSITIVE, "share": FRACTION}, file="neighbours"
    ),
}
_RELATED = Signature('Normal(0, sd, corr="matrix.csv")', NORMAL.params, file="corr")


def match_structure(node: tree.Call) -> Distribution | None:
    """None if the call is no prior with structure."""
    name, named = node.function.text, node.named
    if not (signature := _RELATED if name == "Normal" and "corr" in named else SIGNATURES.get(name)):
        return None
    others = NORMAL.conventions if signature is _RELATED else ()
    optional = {key: domain for key, domain in signature.optional.items() if key in named}
    conventions = (Convention({**signature.params, **optional}, lambda *args: args), *others)
    settings = {"over", *signature.choices, *filter(None, [signature.file])}
    known = {*settings, *signature.optional, *(key for convention in conventions for key in convention.params)}
    for keyword in (keyword for keyword, _ in node.keywords if keyword.text not in known):
        fix = f"did you mean {guess}=?" if (guess := closest(keyword.text, known)) else f"write {signature.usage}"
        beside = " beside corr=" * (signature is _RELATED)
        raise SpecError(f"{name} has no argument '{keyword.text}'{beside}", keyword.span, fix)
    positional = dict(zip(signature.params, node.args, strict=False))
    given = positional | {key: value for key, value in named.items() if key not in settings}
    convention = next((own for own in conventions if own.params.keys() == given.keys()), None)
    if not convention or len(node.args) > len(positional) or positional.keys() & named.keys():
        raise SpecError(f"{name} does not take these arguments", node.span, f"write {signature.usage}")
    structure = Structure(
        over=_over(named.get("over"), signature),
        file=_file(node, signature),
        choices={key: _choice(key, named.get(key), words) for key, words in signature.choices.items()},
        surface=signature.surface,
        steps=signature.steps,
    )
    return Distribution(name, None, convention, {key: given[key] for key in convention.params}, {}, node, structure)


def _over(node: tree.Node | None, signature: Signature) -> tuple[tree.Name, ...]:
    items = () if node is None else node.items if isinstance(node, tree.ListOf) else (node,)
    names = tuple(dict.fromkeys(item for item in items if isinstance(item, tree.Name)))
    if node and (not names or len(names) < len(items) or (len(names) > 1 and not signature.surface)):
        raise SpecError(
            "over= takes a grouping of the left side", node.span, "write f[g, t] ~ ...(over=t), with no quotes"
        )
    return names


def _file(node: tree.Call, signature: Signature) -> tuple[str, tree.String] | None:
    if signature.file is None:
        return None
    if not isinstance(path := node.named.get(signature.file), tree.String):
        cause = f"{node.function.text} needs the name of a file, in quotes, for {signature.file}="
        fix = "; for correlated effects, use MvNormal" * (signature is _RELATED)
        raise SpecError(cause, (path or node).span, f"write {signature.usage}{fix}")
    return signature.file, path


def _choice(key: str, node: tree.Node | None, words: tuple[str, ...]) -> str:
    if node and not (isinstance(node, tree.String) and node.text in words):
        raise SpecError(f"{key}= takes one of {', '.join(words)}, in quotes", node.span, f'write {key}="{words[0]}"')
    return node.text if isinstance(node, tree.String) else words[0]


def check_left_side(line: Stochastic) -> None:
    structure, target, prior = line.distribution.structure, line.target, line.distribution.title
    assert structure
    keys = [key.text for key in target.keys]
    if line.new:
        fix = "give it no 'new', and use `hdsl predict` for unseen levels"
        raise SpecError(f"{prior} cannot be the prior of a new line", target.span, fix)
    if not keys:
        fix = f"write {target.name}[{'g' if structure.file else 't'}] ~, and use it in the line of a column"
        raise SpecError(f"{prior} is a prior for an effect over a grouping", target.span, fix)
    for key in (key for key in structure.over if key not in target.keys):
        raise SpecError(
            f"'{key.text}' is not in the brackets of {target.name}", key.span, f"name one of {', '.join(keys)}"
        )
    if len(line.along) > 1 and not structure.surface:
        fix = f"add over={keys[-1]}, or whichever it is; the others get independent copies"
        raise SpecError(f"{prior} could run along any of {', '.join(keys)}", line.right.span, fix)

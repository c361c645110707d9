"""The syntax tree. Each node knows its span, which equality ignores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from hdsl.errors import Span


@dataclass(frozen=True)
class Node:
    span: Span = field(compare=False, repr=False)

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    def descendants(self, enter: Callable[[Node], bool] = lambda node: True) -> Iterator[Node]:
        """This node and those below it, in reading order. A node that `enter` rejects is not opened."""
        stack: list[Node] = [self]
        while stack:
            yield (node := stack.pop())
            if enter(node):
                stack.extend(reversed(node.children))


@dataclass(frozen=True)
class Number(Node):
    text: str  # as typed, since `p[01]` means the label 01

    @property
    def value(self) -> float:
        return float(self.text)


@dataclass(frozen=True)
class String(Node):
    text: str


@dataclass(frozen=True)
class Name(Node):
    text: str


@dataclass(frozen=True)
class ListOf(Node):
    items: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.items


@dataclass(frozen=True)
class Operation(Node):
    """An operator, named as in `hdsl.expr.functions`, or `in`, `matmul` (@) or `interact` (:)."""

    operator: str
    operands: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands


@dataclass(frozen=True)
class Subscript(Node):
    base: Node
    indices: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.base, *self.indices)


@dataclass(frozen=True)
class Call(Node):
    function: Name
    args: tuple[Node, ...]
    keywords: tuple[tuple[Name, Node], ...] = ()

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.args, *(value for _, value in self.keywords))

    @property
    def named(self) -> dict[str, Node]:
        return {name.text: value for name, value in self.keywords}


@dataclass(frozen=True)
class DataLine(Node):
    path: str
    where: Node | None = None
    by: tuple[Name, ...] = ()
    exact: bool = False
    missing: tuple[str, ...] | None = None

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.by, self.where) if self.where else self.by


@dataclass(frozen=True)
class StochasticLine(Node):
    left: tuple[Node, ...]
    right: Node
    new: bool = False

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.left, self.right)


@dataclass(frozen=True)
class DefinitionLine(Node):
    left: Node
    right: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.left, self.right)


@dataclass(frozen=True)
class Varying(Node):
    """`(terms | groups)` in a formula of lme4."""

    terms: Node
    groups: Node
    correlated: bool  # not with ||

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.terms, self.groups)


@dataclass(frozen=True)
class ModelFormula(Node):
    """`response | additions ~ effects`, as lme4 and brms write a model."""

    response: Node
    additions: Node | None
    effects: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.response, *filter(None, [self.additions]), self.effects)


type Line = DataLine | StochasticLine | DefinitionLine

OPERATORS = {
    "or": "or", "and": "and", "in": "in", "<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne",
    "+": "add", "-": "sub", "*": "mul", "/": "div", "**": "pow", "^": "pow", "@": "matmul", ":": "interact",
}  # fmt: skip


def mapped(node: Node, change: Callable[[Node], Node]) -> Node:
    """An expression rebuilt from the leaves up, with each part passed through `change`."""

    def each(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        return tuple(mapped(part, change) for part in nodes)

    match node:
        case Operation():
            node = replace(node, operands=each(node.operands))
        case Call():
            keywords = tuple((name, mapped(value, change)) for name, value in node.keywords)
            node = replace(node, args=each(node.args), keywords=keywords)
        case Varying():
            node = replace(node, terms=mapped(node.terms, change), groups=mapped(node.groups, change))
    return change(node)


def literal_number(node: Node) -> Number | None:
    """The node as a plain number, with its sign."""
    if isinstance(node, Operation) and node.operator == "neg" and isinstance(node.operands[0], Number):
        return Number(node.span, f"-{node.operands[0].text}")
    return node if isinstance(node, Number) else None

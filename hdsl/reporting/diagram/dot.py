"""The plate diagram in Graphviz's language."""

from collections.abc import Iterator, Sequence
from html import escape

from hdsl.errors import printable
from hdsl.reporting.diagram.structure import Diagram, Plate

_LOOKS = {
    "observed": "shape=ellipse, style=filled, fillcolor=gray80",
    "unknown": "shape=ellipse",
    "new": "shape=ellipse, style=dashed",
    "derived": "shape=box",
    "data": "shape=box, style=filled, fillcolor=gray92",
}


def as_dot(diagram: Diagram) -> str:
    """Graphviz cannot overlap clusters, so what lies in crossed plates gets a cluster that names them all."""
    body = [*_cluster(diagram, range(len(diagram.nodes)), ()), *(f"n{a} -> n{b};" for a, b in diagram.edges)]
    return "\n".join(["digraph model {", *(f"  {line}" for line in body), "}", ""])


def _quoted(*lines: str) -> str:
    plain = (escape(printable(line), quote=False).replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(plain) + '"'


def _cluster(diagram: Diagram, nodes: Sequence[int], around: tuple[Plate, ...]) -> Iterator[str]:
    groups: dict[tuple[Plate, ...], list[int]] = {}
    for node in nodes:
        own = [plate for plate in diagram.plates if node in plate.members and plate not in around]
        outermost = tuple(plate for plate in own if not any(plate.members < other.members for other in own))
        groups.setdefault(outermost, []).append(node)
    for node in groups.pop((), ()):
        yield f"n{node} [label={_quoted(*diagram.nodes[node].lines)}, {_LOOKS[diagram.nodes[node].role]}];"
    for plates, members in groups.items():
        yield f"subgraph cluster_{len(around)}_{members[0]} {{"
        yield f"  label={_quoted(' × '.join(plate.label for plate in plates))}; labelloc=b; labeljust=r;"
        yield from (f"  {line}" for line in _cluster(diagram, members, around + plates))
        yield "}"

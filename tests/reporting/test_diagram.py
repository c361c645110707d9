from pathlib import Path

import numpy as np
import pytest
from matplotlib.patches import FancyBboxPatch, Rectangle

import hdsl
from hdsl.reporting.diagram.drawing import draw
from hdsl.reporting.diagram.structure import diagram_of

NAMES = sorted(path.stem for path in (Path(__file__).parents[2] / "specs").glob("*.hm"))


def described(diagram):
    names = [", ".join(node.names) for node in diagram.nodes]
    plates = {plate.label: {names[at] for at in plate.members} for plate in diagram.plates}
    return {(names[a], names[b]) for a, b in diagram.edges}, plates


def test_hospitals(specs):
    diagram = diagram_of(hdsl.load(specs / "hospitals.hm").bind())
    edges, plates = described(diagram)
    assert edges == {("mu", "p[Hospital]"), ("log(eta)", "p[Hospital]"), ("p[Hospital]", "Deaths"), ("Cases", "Deaths")}
    assert plates == {"Hospital (13)": {"p[Hospital]", "Deaths", "Cases"}}
    assert [node.lines for node in diagram.nodes if node.role == "observed"] == [("Deaths", "~ Binomial")]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "nested",
            {"Borough (5)": "mu[Borough] p[Hospital] Deaths Cases", "Hospital (45)": "p[Hospital] Deaths Cases"},
        ),
        (
            "rasch",
            {
                "person (60)": "alpha[person] logit(pi) y",
                "item (12)": "beta[item] logit(pi) y",
                "720 rows": "logit(pi) y",
            },
        ),
        ("radon", {"county (87)": "a[county] uranium log.radon floor", "971 rows": "log.radon floor"}),
        ("football", {"team (8)": "attack[team] defence[team]", "112 rows": "home_goals away_goals"}),
    ],
)
def test_plates_nest_and_cross(specs, name, expected):
    _, plates = described(diagram_of(hdsl.load(specs / f"{name}.hm").bind()))
    assert plates == {label: set(members.split()) for label, members in expected.items()}


def assert_drawn_truly(diagram):
    (axes,) = draw(diagram).axes
    shapes = [patch.get_bbox() for patch in axes.patches if isinstance(patch, FancyBboxPatch)]
    boxes = [patch.get_bbox() for patch in axes.patches if isinstance(patch, Rectangle)]
    assert all(shape.count_overlaps(shapes) == 1 for shape in shapes)
    drawn = {}
    for box, label in zip(boxes, axes.texts, strict=False):
        inside = {at for at, shape in enumerate(shapes) if box.count_contains(shape.corners()) == 4}
        assert box.count_overlaps(shapes) == len(inside)
        drawn.setdefault(label.get_text(), set()).update(inside)
    assert drawn == {plate.label: set(plate.members) for plate in diagram.plates}


@pytest.mark.parametrize("name", NAMES)
def test_each_plate_holds_its_members_and_touches_no_other_node(specs, name):
    assert_drawn_truly(diagram_of(hdsl.load(specs / f"{name}.hm").bind()))


@pytest.mark.parametrize("count", [3, 6, 16])
def test_many_crossed_plates(count):
    rng = np.random.default_rng(0)
    lines = [f"a{k}[g{k}] ~ Normal(0, s{k}); s{k} ~ HalfNormal(1)" for k in range(count)]
    model = hdsl.parse("\n".join([f"y ~ Normal({' + '.join(f'a{k}[g{k}]' for k in range(count))}, 1)", *lines]))
    table = {"y": rng.normal(size=60), **{f"g{k}": rng.integers(3, size=60) for k in range(count)}}
    assert_drawn_truly(diagram_of(model.bind(table)))


def test_only_observed_nodes_are_dark(specs):
    (axes,) = hdsl.load(specs / "hospitals.hm").graph().axes
    shapes = [patch for patch in axes.patches if isinstance(patch, FancyBboxPatch)]
    (dark,) = [shape for shape in shapes if shape.get_facecolor()[0] < 0.85]
    inside = [text.get_text() for text in axes.texts if dark.get_bbox().contains(*text.get_position())]
    assert inside == ["Deaths", "~ Binomial"]


def test_dot_names_crossed_plates_and_quotes_names(specs):
    assert 'label="person (60) × item (12)"' in hdsl.load(specs / "rasch.hm").dot()
    dot = hdsl.parse('`a"]; \\N &lt;` ~ Normal(mu, 1); mu ~ Normal(0, 1)').dot({'a"]; \\N &lt;': [1.0, 2.0]})
    assert r'n0 [label="`a\"]; \\N &amp;lt;`\n~ Normal", shape=ellipse, style=filled' in dot
    assert "n1 -> n0;" in dot

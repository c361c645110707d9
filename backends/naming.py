"""Names in a generated program, where an unknown holds only the free parts of one of the spec's."""

from collections.abc import Mapping

from hdsl.codegen import Layout
from hdsl.expr import Expr
from hdsl.ir import shown


def with_spec_names(layout: Layout, hints: Mapping[Expr, str]) -> Layout:
    """Under `ref=`, `sum=0` and `LKJ`, the spec's name goes to the whole value, and not to what is sampled for it."""
    wholes = {hints[step]: step for step in layout.steps if step in hints}
    for part in (var for var in layout.variables if shown(var.name) != var.name.replace("`", "")):
        if whole := wholes.pop(shown(part.name), None):
            layout.names[whole] = layout.names[part]
        layout.names[part] = layout.namer.new(f"{shown(part.name)}_sampled")
    return layout

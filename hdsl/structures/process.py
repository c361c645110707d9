"""An exact Gaussian process: the Cholesky factor of its correlations, times standard Normals.

In each copy the fitted places come first, so they keep their noise and their values. Fresh noise for the places after
them is then a draw from the exact conditional. Slopes come after all the places, in the same way.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from hdsl.arrays import Floats, Ints
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.errors import SpecError, counted
from hdsl.expr import ONE, ZERO, Data, Expr, Index, call, take
from hdsl.expr.triangular import Blocks
from hdsl.ir import suffixed
from hdsl.structures.kernels import KERNELS, root_of, root_with_slopes
from hdsl.structures.site import Effect, Site

MOST_FITTED, MOST_PREDICTED = 1000, 2000  # places in one copy; the time of a draw grows with their cube
STANDARD = Law(NORMAL, (ZERO, ONE))


def process(site: Site) -> Effect:
    _require_few(site)
    kernel, length, sd = KERNELS[site.choices["kernel"]], site.args["length"], site.each("sd")
    blocks, elements, places = _in_blocks(site)
    root = root_of(blocks, places, kernel, length)
    noise = site.model.declare(suffixed(site.name, "raw"), blocks.elements, STANDARD)
    value = sd * take(root.times(noise), Index(site.name, elements, site.dim, blocks.elements))
    description = f"{counted(len(np.unique(site.points, axis=0)), 'place')}, with the {site.choices['kernel']} kernel"
    description += ", and its length in days" * bool(site.unit)
    if not (site.fitted and kernel.fall):
        return Effect(value, description)
    further = site.model.declare(suffixed(site.name, "slope"), blocks.elements, STANDARD)

    @cache
    def slope(axis: int) -> Expr:
        longer = root_with_slopes(root, places, kernel, length, axis)
        both, size = longer.blocks.elements, blocks.size
        copy, at = np.divmod(np.arange(both.size), 2 * size)
        own = Index("element", copy * size + at % size, both, blocks.elements)
        drawn = longer.times(call("if_else", Data("is_value", at < size, both), take(noise, own), take(further, own)))
        slopes = Index(site.name, elements + (elements // size + 1) * size, site.dim, both)
        return sd * kernel.rate / site.each("length") * take(drawn, slopes)

    return Effect(value, description, slope)


def _in_blocks(site: Site) -> tuple[Blocks, Ints, Floats]:
    """A block for each copy, each level's element, and each element's place. Copies at the same places share a block.

    A short copy is filled up with elements that nothing reads. They come last, so they change none before them.
    """
    order = np.argsort(np.where(site.is_fresh, site.dim.size, site.among), kind="stable")
    blocks, elements = Blocks.holding(site.name, site.copy[order], site.count)
    elements = elements[np.argsort(order)]
    places = np.zeros((blocks.count, blocks.size, len(site.axes)))
    labels = np.array([f"spare {at + 1}" for at in range(blocks.elements.size)], object)
    places[np.divmod(elements, blocks.size)], labels[elements] = site.points, site.dim.labels
    shared = not site.args["length"].dim and bool((places == places[:1]).all())
    return replace(blocks, shared=shared, labels=tuple(labels)), elements, places[:1] if shared else places


def _require_few(site: Site) -> None:
    size, most = int(np.bincount(site.copy).max()), MOST_PREDICTED if site.fitted else MOST_FITTED
    if site.count * size**2 <= most**2:
        return
    copies = f" in one of its {site.count:,} copies" * (site.count > 1)
    limit = f"{int(most / site.count**0.5):,}{' for that many copies' * (site.count > 1)}"
    if site.fitted:
        cause = f"with the fitted places, {site.name} would have {size:,}{copies}, and the limit for a GP is {limit}"
        raise SpecError(cause, site.span, "ask for fewer new places at a time")
    cause = f"{site.name} has {size:,} places{copies}, and the limit for an exact GP is {limit}"
    others = "Spline for a smooth curve, or AR1 or RandomWalk for a series"
    others = others if len(site.axes) == 1 else "BYM2 on areas and their neighbours"
    raise SpecError(cause, site.span, f"use {others}; or round {' and '.join(site.axes)} to fewer places")

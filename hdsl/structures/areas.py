"""Effects on a map: the intrinsic CAR of Besag (1974), scaled and mixed with noise as by Riebler and others (2016)."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hdsl.arrays import Floats, Ints, Sparse
from hdsl.density.cholesky import Cholesky
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.distributions.maths import sqrt
from hdsl.errors import counted, some_of
from hdsl.expr import ONE, ZERO, Data, Dim, Expr, Index, Matrix, Var, matmul, take
from hdsl.ir import Relative, less_mean, suffixed
from hdsl.structures.site import Effect, Site
from hdsl.structures.variances import variances
from hdsl.tables import positions_among


def icar(site: Site) -> Effect:
    return _unit_map(site, "raw", ONE)


def bym2(site: Site) -> Effect:
    share = site.args["share"]
    law = Law(NORMAL, (ZERO, site.each("sd") * sqrt(1 - site.each("share"))))
    spatial = _unit_map(site, "spatial", sqrt(share))
    return Effect(spatial.value + site.model.declare(suffixed(site.name, "own"), site.dim, law), spatial.description)


def _unit_map(site: Site, suffix: str, factor: Expr) -> Effect:
    """Every copy covers the whole map, whichever of its levels have rows."""
    assert site.relation
    (levels,), relation = site.levels, site.relation
    order = positions_among(levels.into.labels, relation.labels)
    links = relation.values[order][:, order]
    count, parts = connected_components(links, directed=False)
    cholesky = _anchored(links, parts)
    scales = site.model.freeze("scales", lambda: _scales(cholesky, parts))

    dim, copies = site.block(levels.into.name, levels.into.labels) if site.copies else (site.dim, None)
    weights = sparse.kron(sparse.eye_array(site.count), cholesky.weights, "csr")
    owners = (np.arange(site.count)[:, None] * count + parts).ravel()
    pieces = Index(f"{site.name}_part", owners, dim, Dim(f"{site.name}_parts", site.count * count))
    raw, sd = Var(suffixed(site.name, suffix), dim), site.args["sd"] * factor
    sds = Data(f"{site.name}_sd", np.tile((cholesky.precisions * scales) ** -0.5, site.count), dim)
    mean = matmul(Matrix(f"{site.name}_weights", weights, dim, dim), raw) if weights.nnz else ZERO
    site.model.declare(raw.name, dim, Law(NORMAL, (mean, (take(sd, copies) if copies else sd) * sds)), Relative(pieces))
    value = less_mean(raw, pieces)
    if copies:
        value = take(value, Index(site.name, site.copy * levels.into.size + levels.values, site.dim, dim))
    islands = [levels.into.labels[at] for at in np.flatnonzero(np.bincount(parts)[parts] == 1)]
    description = f"{counted(links.nnz // 2, 'pair')} from {relation.name}, in {counted(count - len(islands), 'part')}"
    return Effect(value, description + f"; with no neighbour: {some_of(islands)}" * bool(islands))


def _anchored(links: Sparse, parts: Ints) -> Cholesky:
    """The graph's Laplacian, with a standard Normal prior on the element of each part that is eliminated last.

    That leaves the differences as they were. The order depends only on which entries are filled, so a trial finds it.
    """
    degrees = links.sum(axis=1)
    turns = Cholesky.of(sparse.diags_array(degrees + 1) - links).turns
    last = np.zeros(parts.max() + 1, np.intp)
    np.maximum.at(last, parts, turns)
    return Cholesky.of(sparse.diags_array(degrees + (turns == last[parts])) - links)


def _scales(cholesky: Cholesky, parts: Ints) -> Floats:
    """For each level, the geometric mean of its part's variances, once that sums to 0 (Sørbye and Rue, 2014)."""
    sizes = np.bincount(parts)[parts]

    def mean(values: Floats) -> Floats:
        return np.asarray(np.bincount(parts, values)[parts] / sizes)

    with_mean = cholesky.solve(1 / sizes)
    centred = variances(cholesky) - 2 * with_mean + mean(with_mean)
    return np.exp(mean(np.log(np.where(sizes > 1, centred, 1))))

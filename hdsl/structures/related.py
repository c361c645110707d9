"""Normal effects with a known correlation matrix: its Cholesky factor times independent Normals."""

import numpy as np

from hdsl.structures.site import Effect, Site


def related(site: Site) -> Effect:
    assert site.relation
    times = site.weighted("own", site.relation.labels)
    value = times(np.linalg.cholesky(site.relation.values), site.points[:, 0].astype(np.intp))
    return Effect(site.args["mean"] + value, f"{len(site.relation.labels):,} levels related by {site.relation.name}")

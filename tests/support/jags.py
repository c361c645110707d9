"""The log density that JAGS itself gives a program."""

import numpy as np
import pyjags

from hdsl.backends.jags.emit import emit as emit_jags
from hdsl.backends.jags.graph import Graph


def jags_log_densities(program, values):
    for module in ("basemod", "bugs", "dic"):
        pyjags.load_module(module)
    source = emit_jags(Graph(program, values, idiomatic=False))
    points = (dict(zip(source.inits, point, strict=True)) for point in zip(*source.inits.values(), strict=True))
    models = (pyjags.Model(source.text, source.data | at, chains=1, adapt=0, progress_bar=False) for at in points)
    return source.text, -0.5 * np.array([model.sample(1, ["deviance"])["deviance"].item() for model in models])

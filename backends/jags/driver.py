"""Run a program on JAGS."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from hdsl.arrays import Floats
from hdsl.codegen import Draws, Sampler, Settings
from hdsl.density import starting_points
from hdsl.diagnostics import mixing
from hdsl.errors import EngineError
from hdsl.expr import Data, Var, walk
from hdsl.ir import Program, shown
from hdsl.threads import shares
from hdsl.workers import Worker, results

from .emit import emit
from .glm import glm_is_exact, is_too_dense
from .graph import CHECK_LIMIT, Graph

WARMUP = 100  # iterations that tune the slice samplers; a slow chain also drops its first draws
PILOT = 200  # draws in each chain that settle the thinning
LEAST_EFFICIENCY = 0.2  # ESS per kept draw; below it, thinning saves memory and loses next to nothing
WORK = 5e8  # the budget for a chain, in iterations times nodes
FEWEST_ITERATIONS = 20_000  # the budget for a chain, however large the model
LARGEST = 1e13  # exact updates find a coefficient by adding 1 to the unknown, which beyond this is lost in rounding
METHODS = {"glm::": "block updates", "bugs::Conjugate": "conjugate updates", "Slice": "slice sampling"}


class JagsError(Exception):
    """What JAGS said, in its own names."""


def _worker() -> Worker:
    return Worker("JAGS", Path(__file__).with_name("worker.py"), JagsError, environment={"LC_ALL": "C"})


@cache
def engine_version() -> str:
    """Asked of a worker, since importing pyjags here would import all of ArviZ."""
    with closing(_worker()) as worker:
        try:
            return str(worker.call("version"))
        except JagsError as error:
            raise EngineError(f"JAGS could not be loaded: {error}", fix="reinstall pyjags") from error


def samplers_off(program: Program) -> list[str]:
    """Holmes-Held is exact, but slower than the Polya-Gamma updates that take its place."""
    return ["glm::Holmes-Held", *([] if glm_is_exact(program) and not is_too_dense(program) else ["glm::Generic"])]


class JagsSampler(Sampler):
    def __init__(self, program: Program, settings: Settings) -> None:
        self._program, self._settings = program, settings
        self._workers: dict[Worker, range] = {}  # and the chains of each
        self._spec_nodes: dict[str, Var | Data] = {}
        with self._running():
            for chains in shares(settings.chains):  # first, so that they load JAGS while the model is written
                self._workers[_worker()] = chains
            self._build()
            self._warm_up()

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except JagsError as error:
            self.close()
            fix = "try another backend, or priors that keep away from the edge of what is possible"
            raise EngineError(f"JAGS failed: {_in_spec_names(str(error), self._spec_nodes)}", fix=fix) from error
        except BaseException:
            self.close()
            raise

    def _build(self) -> None:
        program, settings = self._program, self._settings
        settings.progress("compiling", None)
        graph = Graph(program, starting_points(program, settings.chains, settings.seed)[0], idiomatic=False)
        source = emit(graph)
        self._sampled = [unknown for unknown in program.unknowns if unknown.size]
        self._doubts = [check.doubt for check in graph.checks]
        watched = [*(unknown.var for unknown in self._sampled), *(check.relation.left for check in graph.checks)]
        self._nodes = [source.names[node] for node in watched]
        self._spec_nodes = {name: node for node, name in source.names.items() if isinstance(node, Var | Data)}
        nodes = walk(expr for relation in graph.relations for expr in relation.exprs)
        self._cost = 200 + sum(node.dim.size if node.dim else 1 for node in nodes if node.vars)
        seeds = np.random.default_rng(settings.seed).choice(2**31 - 1, settings.chains, replace=False)
        inits = [
            {name: starts[chain] for name, starts in source.inits.items()}
            | {".RNG.name": "base::Mersenne-Twister", ".RNG.seed": int(seed)}
            for chain, seed in enumerate(seeds)
        ]
        off = samplers_off(program)
        for worker, chains in self._workers.items():
            worker.send("Chains", source.text, source.data, [inits[chain] for chain in chains], off)
        results([*self._workers])
        used = next(iter(self._workers)).call("samplers")
        self._methods = [words for key, words in METHODS.items() if any(key in sampler for sampler in used)]

    def _call(self, activity: str, method: str, *args: Any) -> list[Any]:
        for worker in self._workers:
            worker.send(method, *args)
        return results([*self._workers], partial(self._settings.progress, activity))

    def _warm_up(self) -> None:
        """Tune the samplers, then double the thinning until the kept draws mix well."""
        settings = self._settings
        warmup = WARMUP * 4**settings.caution if settings.warmup is None else settings.warmup
        self._call("warming up", "warm_up", warmup)
        budget = max(FEWEST_ITERATIONS, WORK / self._cost)
        self._thin = 1
        self._kept = self._sample(PILOT, "warming up")
        while (efficiency := self._efficiency()) < LEAST_EFFICIENCY and 20 * PILOT * self._thin < budget:
            self._thin *= 2
            self._kept = [draws[:, 1::2] for draws in self._kept]
            self._extend(PILOT, "warming up")
        if settings.warmup is None:  # about ten times the chains' memory, counting the tuning
            dropped = np.clip(math.ceil(10 / max(efficiency, 0.01) - warmup / self._thin), 0, PILOT)
            self._kept = [draws[:, dropped:] for draws in self._kept]
        self.efficiency = float(np.clip(efficiency, LEAST_EFFICIENCY, 0.8))
        self.max_draws = min(self.max_draws, int(budget / self._thin))

    def _efficiency(self) -> float:
        draws = np.concatenate(self._kept[: len(self._sampled)], axis=2)
        return float(np.fmin.reduce(mixing(draws).ess_bulk / (PILOT * self._settings.chains), initial=1))

    def _sample(self, count: int, activity: str) -> list[Floats]:
        parts = self._call(activity, "sample", count, self._thin, self._nodes)
        return [np.concatenate(chains) for chains in zip(*parts, strict=True)]

    def _extend(self, count: int, activity: str) -> None:
        if (lacking := count - self._kept[0].shape[1]) > 0:
            pairs = zip(self._kept, self._sample(lacking, activity), strict=True)
            self._kept = [np.concatenate(pair, axis=1) for pair in pairs]

    def draw(self, count: int) -> Draws:
        with self._running():
            self._extend(count, "sampling")
        kept, shape = [draws[:, :count] for draws in self._kept], (self._settings.chains, count)
        sampled = {unknown.name: np.empty((*shape, 0)) for unknown in self._program.unknowns if not unknown.size}
        sampled |= {unknown.name: draws for unknown, draws in zip(self._sampled, kept, strict=False)}
        checks = zip(self._doubts, kept[len(self._sampled) :], strict=True)
        method = ", ".join([*self._methods, *([f"1 iteration in {self._thin} kept"] if self._thin > 1 else [])])
        return Draws(
            sampled,
            method=f"Gibbs sampling ({method})" if method else "Gibbs sampling",
            doubts=(*(doubt for doubt, used in checks if not (used < CHECK_LIMIT).all()), *self._too_large(kept)),
        )

    def _too_large(self, kept: list[Floats]) -> Iterator[str]:
        for unknown, draws in zip(self._sampled, kept, strict=False):
            if self._methods != [METHODS["Slice"]] and np.mean(np.abs(draws) > LARGEST, axis=(0, 1)).max() > 0.5:
                cause = f"{shown(unknown.name)} is beyond {LARGEST:g}, where JAGS's updates can lose the data"
                yield f"{cause}; measure it in larger units, or use another backend"

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


def _in_spec_names(message: str, nodes: Mapping[str, Var | Data]) -> str:
    """JAGS's complaint on one line, with the spec's name and label for each node that it mentions."""

    def renamed(found: re.Match[str]) -> str:
        if (node := nodes.get(found[1])) is None or not (found[2] or found.string[: found.start()].endswith("node ")):
            return found[0]
        return shown(node.name) + (f"[{node.dim.labels[int(found[2]) - 1]}]" if node.dim and found[2] else "")

    lines = message.partition("Model code:")[0].splitlines()
    return re.sub(r"(\w+)(?:\[(\d+)\])?", renamed, ": ".join(filter(None, map(str.strip, lines))))

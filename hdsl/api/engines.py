"""Run a bound model on one backend, or on several to compare them."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial

import numpy as np

from hdsl.analysis.agreement import Comparison, compare_runs
from hdsl.binding import Binding
from hdsl.codegen import Backend, backend_names, find_backend
from hdsl.codegen.protocol import Progress
from hdsl.density.hazards import hazards_of
from hdsl.density.modes import is_whitened
from hdsl.density.propriety import require_proper
from hdsl.density.tuning import FEW, LONG
from hdsl.errors import EngineError, HdslError, UnsupportedError, UsageError
from hdsl.ir import Capabilities, Plan, Program, Relative, shown
from hdsl.passes import rewrite
from hdsl.passes.processes import processes_of
from hdsl.reporting.progress import progress_bar
from hdsl.results import Options, Posterior
from hdsl.results.running import sample
from hdsl.threads import one_blas_thread

# Finding BLAS takes a third of a small fit's time, so it is held to one thread only where it would use more.
LONG_SUMS = 10_000  # rows and levels as written


def plan_for(binding: Binding, backend: Backend, rewritten: bool) -> Plan:
    return _Plans(binding.model.program).sampled(backend, rewritten)


class _Plans:
    """The forms of one program, each made at most once."""

    def __init__(self, program: Program, *, whitens: bool = True) -> None:
        self.program, self.whitens, self._rewritten = program, whitens, cache(partial(rewrite, program))
        self.native = find_backend("native").capabilities
        if program.improper:  # whitening would hide the unknowns that are to be probed
            require_proper(program, self._rewritten(replace(self.native, whitens=False)).program)

    def _for(self, capabilities: Capabilities) -> Plan:
        return self._rewritten(replace(capabilities, whitens=self.whitens and capabilities.whitens))

    def sampled(self, backend: Backend, rewritten: bool) -> Plan:
        _require_operations(self.program, backend)  # before a rewrite meets them
        plan = self._for(backend.capabilities) if rewritten else Plan(self.program)
        require_supported(plan, backend)
        return plan

    def best(self) -> Plan:
        """The best-behaved form, on which the posterior's shape is judged. A search for modes cannot use noise."""
        plan = self._for(self.native)
        is_searched = is_whitened(plan.program) and hazards_of(self.program)
        return self._rewritten(replace(self.native, whitens=False)) if is_searched else plan


def _require_operations(program: Program, backend: Backend) -> None:
    if not backend.capabilities.factorises and (processes := processes_of(program)):
        names = ", ".join(shown(process.noise.name) for process in processes)
        raise _unsupported(backend, f"the Gaussian process {names}", "factorises")
    relative = [shown(unknown.name) for unknown in program.unknowns if isinstance(unknown.joint, Relative)]
    if relative and not backend.capabilities.less_means:
        raise _unsupported(backend, f"{', '.join(relative)}, a RandomWalk, ICAR or BYM2 that sums to 0", "less_means")


def require_supported(plan: Plan, backend: Backend) -> None:
    _require_operations(plan.program, backend)
    discrete = [shown(unknown.name) for unknown in plan.program.unknowns if unknown.var.discrete]
    if discrete and not backend.capabilities.discrete_unknowns:
        raise _unsupported(backend, f"the discrete unknown {', '.join(discrete)}", "discrete_unknowns")


def _unsupported(backend: Backend, what: str, capability: str) -> UnsupportedError:
    able = ", ".join(name for name in backend_names() if _has(name, capability))
    return UnsupportedError(f"{backend.name} cannot sample {what}", fix=f"use a backend that can: {able}")


def _has(name: str, capability: str) -> bool:
    try:
        return bool(getattr(find_backend(name).capabilities, capability))
    except EngineError:  # a broken backend must not hide the refusal
        return False


def run(binding: Binding, backend: Backend, options: Options, progress: Progress) -> Posterior:
    """Whitening assumes one hill. If its draws are in doubt, the slower form, which is searched first, has its turn."""
    backend.engine()
    posterior, was_whitened = _run(binding, backend, options, progress, whitens=True)
    if was_whitened and posterior.verdict.doubts and not options.draws:
        return _run(binding, backend, options, progress, whitens=False)[0]
    return posterior


def _run(
    binding: Binding, backend: Backend, options: Options, progress: Progress, whitens: bool
) -> tuple[Posterior, bool]:
    long = binding.model.program.elements >= LONG_SUMS or bool(processes_of(binding.model.program))
    with one_blas_thread() if long else nullcontext():
        plans = _Plans(binding.model.program, whitens=whitens)
        plan, best = plans.sampled(backend, options.rewrite), plans.best()
    try:
        with one_blas_thread() if long or plan.program.size > FEW or plan.program.elements >= LONG else nullcontext():
            return sample(binding, plan, best, backend, options, progress), is_whitened(plan.program)
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        cause = f"the arithmetic broke down on this posterior ({error})"
        raise EngineError(cause, fix="give the unknowns tighter priors, or rescale the data") from error
    except UnsupportedError as error:
        if "native" in str(error):
            raise
        raise UnsupportedError(error.problems[0].cause, fix="use --backend native, which runs every model") from error


def compare(
    binding: Binding, backends: Sequence[str | Backend] | None, options: Options, progress: Progress
) -> Comparison:
    return compare_runs(run_each(binding, backends, options, progress))


def run_each(
    binding: Binding, backends: Sequence[str | Backend] | None, options: Options, progress: Progress
) -> dict[str, Posterior | str]:
    """Each backend once, and one of them again without rewrites, since engines that share a faulty one would agree."""
    chosen = list(dict.fromkeys(find_backend(backend) for backend in backends or backend_names()))
    outcomes: dict[str, Posterior | str] = {}

    def attempt(label: str, backend: Backend, rewritten: bool) -> None:
        own = replace(options, seed=int(options.rng(2, len(outcomes)).integers(2**31)), rewrite=rewritten)
        try:
            outcomes[label] = run(
                binding, backend, own, lambda activity, share: progress(f"{label}: {activity}", share)
            )
        except (UsageError, UnsupportedError, EngineError) as error:
            kind = (
                "failed"
                if isinstance(error, EngineError)
                else "refused"
                if isinstance(error, UnsupportedError)
                else "not run"
            )
            outcomes[label] = f"{kind}: {error.problems[0].cause}"

    # Where the rewrites leave nothing to sample, the engines can only be tested without them.
    exact = options.rewrite and not plan_for(binding, find_backend("native"), True).program.unknowns
    for position, backend in enumerate(chosen):
        rewritten = options.rewrite and not (exact and position)
        attempt(backend.name + ("" if rewritten or not options.rewrite else " as written"), backend, rewritten)
    runs = {backend: own for backend in chosen if isinstance(own := outcomes.get(backend.name), Posterior)}
    if options.rewrite and not exact:
        # The control goes to the next engine until a run can be trusted. Native is the quickest to find that out, and
        # Gibbs sampling is next, since it does not mind the funnels that the rewrites remove.
        able = [backend for backend, own in runs.items() if not own.verdict.doubts] or list(runs)[:1]
        for plain in sorted(able, key=lambda backend: (backend.name != "native", backend.capabilities.gradients)):
            attempt(label := f"{plain.name} as written", plain, False)
            if isinstance(control := outcomes[label], Posterior) and not control.verdict.doubts:
                break
    return outcomes


def available_backends() -> dict[str, tuple[bool, str]]:
    """For each backend: whether it can run, and its engine or else how to get it."""
    found = {}
    for name in backend_names():
        try:
            found[name] = True, find_backend(name).engine()
        except HdslError as error:
            found[name] = False, f"{error.problems[0].cause}; {error.problems[0].fix}"
    return found


def install(backend: str, *, progress: bool | Progress = False) -> str:
    """Fetch what a backend needs and pip cannot supply. Returns what was done."""
    with progress_bar(progress) as report:
        return find_backend(backend).install(report)

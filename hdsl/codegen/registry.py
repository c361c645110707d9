"""Find backends through the entry-point group `hdsl.backends`. The built-in ones use the same door."""

from functools import cache
from importlib import metadata
from importlib.util import find_spec

from hdsl.codegen.protocol import Backend
from hdsl.errors import EngineError, UsageError, add_extra, closest

GROUP = "hdsl.backends"


@cache
def _entry_points() -> dict[str, metadata.EntryPoint]:
    points = {point.name: point for point in metadata.entry_points(group=GROUP)}
    return dict(sorted(points.items(), key=lambda item: (item[0] != "native", item[0])))


@cache
def _own_entry_points() -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.distribution("hdsl").entry_points.select(group=GROUP)}


def backend_names() -> tuple[str, ...]:
    return tuple(_entry_points())


def find_backend(backend: str | Backend) -> Backend:
    if isinstance(backend, Backend):
        return backend
    # hdsl's own entries are tried first, since reading every installed package's takes longer than a small fit.
    point = _own_entry_points().get(backend) or _entry_points().get(backend)
    if point is None:
        guess = closest(backend, backend_names())
        fix = f"did you mean {guess}?" if guess else f"the backends are {', '.join(backend_names())}"
        raise UsageError(f"there is no backend '{backend}'", fix=fix)
    try:
        found: Backend = point.load()
    except ImportError as error:
        raise EngineError(
            f"the backend '{backend}' could not be loaded: {error}", fix="reinstall its package"
        ) from error
    return found


def require_packages(extra: str, *packages: str) -> list[str]:
    """The packages' versions, without importing them. If one is absent, an error that says what to install."""
    for package in packages:
        if find_spec(package) is None:
            raise UsageError(f"this backend needs {package}, which is not installed", fix=add_extra(extra))
    return [metadata.version(package) for package in packages]

"""A Dask cluster behind the standard executor interface."""

import operator
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from functools import partial
from importlib.metadata import version
from typing import Any

from hdsl.errors import EngineError, UsageError, add_extra

CONNECTING = 10  # seconds to wait for a scheduler


class Cluster(Executor):
    """A running Dask cluster, as an executor. The scheduler gives a lost worker's jobs to the others."""

    def __init__(self, address: str, timeout: float = CONNECTING) -> None:
        try:
            import distributed
        except ImportError as error:
            cause = "a cluster needs Dask's distributed, which is not installed"
            raise UsageError(cause, fix=add_extra("dask")) from error
        fix = "give the address that the scheduler prints when it starts, as tcp://HOST:PORT"
        if not address.strip():  # Dask would start a cluster of its own
            raise UsageError("the cluster's address is empty", fix=fix)
        self.dask: Any = distributed
        try:
            self.client = self.dask.Client(address, timeout=timeout, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}", fix=fix) from error
        self.versions, own = self.client.run(version, "hdsl", on_error="return"), version("hdsl")
        for worker, found in self.versions.items():
            if found != own:
                self.shutdown()
                cause = f"the worker at {worker} has {f'hdsl {found}' if isinstance(found, str) else 'no hdsl'}"
                raise UsageError(cause, fix=f"install hdsl {own} on the scheduler and on every worker")

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # Dask's own executor never answers if the scheduler is lost while a result is on its way.
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        try:
            # As one object, so that Dask does not search the arguments for tasks.
            task = self.client.submit(operator.call, partial(fn, *args, **kwargs), key=f"hdsl-{uuid.uuid4()}")
            task.add_done_callback(partial(self._settle, future))
        except Exception as error:
            future.set_exception(self._explained(error))
        return future

    def _settle(self, future: Future[Any], task: Any) -> None:
        try:
            future.set_result(task.result())
        except Exception as error:
            future.set_exception(self._explained(error))

    def _explained(self, error: Exception) -> EngineError:
        if isinstance(error, self.dask.KilledWorker):
            return EngineError("every worker that took this job died", fix="see the workers' logs; memory may be short")
        if isinstance(error, CancelledError | OSError) or self.client.status != "running":
            return EngineError("the Dask scheduler was lost, or cancelled the job", fix="see its log, and run again")
        return EngineError(f"the cluster failed: {type(error).__name__}: {error}", fix="see the workers' logs")

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Disconnect, which drops any job that is left. The cluster runs on."""
        self.client.close()

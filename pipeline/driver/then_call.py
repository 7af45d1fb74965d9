"""A `then` function, while the caller's thread runs it."""

import threading
from contextlib import nullcontext
from typing import Any

from shoal.pipeline.driver.context import RunContext, Running
from shoal.pipeline.driver.shared_values import SharedValueCache
from shoal.pipeline.environment import settings
from shoal.pipeline.environment.driver import DriverEnvironment
from shoal.pipeline.errors import Failure, item_error, place_of
from shoal.pipeline.monitor.events import PlannedStage, StageStarted
from shoal.pipeline.plan.nodes import Then
from shoal.pipeline.worker import metrics
from shoal.pipeline.worker.blas import single_threaded
from shoal.pipeline.worker.functions import is_users_function
from shoal.pipeline.worker.inspection import stack_of_thread


class ThenCall(Running):
    def __init__(
        self,
        run: RunContext,
        node: Then,
        planned: PlannedStage,
        inputs: list[Any],
        shared_values: SharedValueCache,
    ) -> None:
        self._run, self._node, self._inputs, self._shared_values = run, node, inputs, shared_values
        self.planned, self._thread = planned, 0
        self._is_users = is_users_function(node.fn)
        self._future = run.caller_queue.submit(self._call)
        self._future.add_done_callback(run.wake)

    def started(self) -> StageStarted:
        return StageStarted(self.planned.number, stack=lambda: stack_of_thread(self._thread))

    def abandon(self) -> None:
        self._future.cancel()

    @property
    def is_done(self) -> bool:
        return self._future.done()

    def finish(self) -> Any:
        run, inputs, self._inputs = self._run, self._inputs, []
        try:
            value, noted, run.driver = self._future.result()
        except Exception as error:
            given = [x for value in inputs for x in (value if isinstance(value, list) else [value])]
            failures = [value for value in given if isinstance(value, Failure)]
            if not failures or run.cancelled:
                raise
            name = self._node.name
            lead = f"{name!r} could not use a result with {len(failures)} failures ({error}). "
            raise item_error(place_of(failures[0]), failures, lead) from failures[0].error
        for event in [noted, *noted.iterations] if noted else ():
            run.emit(event)
        if self._is_users:
            self._shared_values.moment += 1
            run.backend.share_environment(run.driver)
        return value

    def _call(self) -> tuple[Any, Any, DriverEnvironment]:
        run, driver, self._thread = self._run, self._run.driver, threading.get_ident()
        metrics.take()
        # After `submit`, this is not the thread that has the caller's settings.
        elsewhere = self._is_users and self._thread != run.caller
        with (
            single_threaded(),
            settings.on_this_thread(driver.settings) if elsewhere else nullcontext(),
        ):
            value = self._node.fn(*self._inputs)
            if self._is_users:
                driver = DriverEnvironment.capture(same_machine=not run.backend.elsewhere)
        return value, metrics.take(), driver

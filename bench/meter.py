"""Charges every moment of a thread's CPU time to an account and to one of our functions."""

import sys
import threading
from collections import Counter
from contextlib import contextmanager
from functools import cache
from time import thread_time

_events = sys.monitoring.events
_TOOL = sys.monitoring.PROFILER_ID


class _Thread(threading.local):
    def __init__(self):
        self.stack, self.since = [("other", "outside gsvm_gpu")], 0.0


class Meter:
    """`charge_for(file, qualified name)` says how a function changes the current (account, name).

    It returns a function from the caller's pair to the callee's, or None to leave the time with the
    caller. The meter's own time is charged to nothing.
    """

    def __init__(self, charge_for):
        self._seconds, self._readings = Counter(), Counter()
        self._charge_for, self._thread = charge_for, _Thread()

    def account(self, wanted):
        """The seconds of one account, by name."""
        return Counter(
            {
                name: max(0, seconds - self._readings[account, name] * _reading_seconds())
                for (account, name), seconds in self._seconds.items()
                if account == wanted
            }
        )

    @contextmanager
    def running(self):
        # Python cannot switch the last two events off for single functions.
        callbacks = {
            _events.PY_START: self._enter,
            _events.PY_RESUME: self._enter,
            _events.PY_RETURN: self._leave,
            _events.PY_YIELD: self._leave,
            _events.PY_THROW: lambda *event: self._enter(*event) and None,
            _events.PY_UNWIND: lambda *event: self._leave(*event) and None,
        }
        sys.monitoring.use_tool_id(_TOOL, "meter")
        for event, callback in callbacks.items():
            sys.monitoring.register_callback(_TOOL, event, callback)
        sys.monitoring.restart_events()
        self._thread.since = thread_time()
        sys.monitoring.set_events(_TOOL, sum(callbacks))
        try:
            yield self
        finally:
            sys.monitoring.set_events(_TOOL, 0)
            sys.monitoring.free_tool_id(_TOOL)
            self._settle()

    def _enter(self, code, *_):
        stack = self._settle()
        if charge := self._charge_for(code.co_filename, code.co_qualname):
            stack.append(charge(*stack[-1]))
        self._thread.since = thread_time()
        return None if charge else sys.monitoring.DISABLE

    def _leave(self, code, *_):
        stack = self._settle()
        charge = self._charge_for(code.co_filename, code.co_qualname)
        if charge and len(stack) > 1:
            stack.pop()
        self._thread.since = thread_time()
        return None if charge else sys.monitoring.DISABLE

    def _settle(self):
        now, thread = thread_time(), self._thread
        self._seconds[thread.stack[-1]] += now - thread.since
        self._readings[thread.stack[-1]] += 1
        return thread.stack


@cache
def _reading_seconds():
    """The least time that the meter finds between two events with no work between them."""

    def nothing():
        pass

    def mean():
        with Meter(lambda *_: lambda *pair: pair).running() as meter:
            for _ in range(1000):
                nothing()
        return meter._seconds.total() / meter._readings.total()

    return min(mean() for _ in range(10))

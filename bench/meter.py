"""Charges every moment of a thread's CPU time to an account and to one of our functions."""

import sys
import threading
from collections import Counter
from contextlib import contextmanager
from time import thread_time

_events = sys.monitoring.events
_TOOL = sys.monitoring.PROFILER_ID


class _Thread(threading.local):
    def __init__(self):
        self.stack, self.since = [("other", "outside gsvm_gpu")], thread_time()


class Meter:
    """`charge_for(file, qualified name)` says how a function changes the current (account, name).

    It returns a function from the caller's pair to the callee's, or None to leave the time with the
    caller. The meter's own time is charged to nothing.
    """

    def __init__(self, charge_for):
        self.seconds = Counter()
        self._charge_for, self._thread = charge_for, _Thread()

    def account(self, wanted):
        """The seconds of one account, by name."""
        pairs = self.seconds.items()
        return Counter({name: seconds for (account, name), seconds in pairs if account == wanted})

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
            self._settle(self._thread.stack[-1])

    def _enter(self, code, *_):
        if not (charge := self._charge_for(code.co_filename, code.co_qualname)):
            return sys.monitoring.DISABLE
        stack = self._thread.stack
        stack.append(charge(*stack[-1]))
        if stack[-1] != stack[-2]:
            self._settle(stack[-2])
        return None

    def _leave(self, code, *_):
        if not self._charge_for(code.co_filename, code.co_qualname):
            return sys.monitoring.DISABLE
        stack = self._thread.stack
        if len(stack) > 1 and (left := stack.pop()) != stack[-1]:
            self._settle(left)
        return None

    def _settle(self, pair):
        self.seconds[pair] += thread_time() - self._thread.since
        self._thread.since = thread_time()

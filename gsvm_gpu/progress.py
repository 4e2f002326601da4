"""How deep code tells whoever is listening about stages and findings.

The logger "gsvm_gpu" hears it all too: notes as warnings, and the rest as information.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from threading import Lock
from time import perf_counter

Advance = Callable[[float], None]

_SECONDS_BETWEEN_ESTIMATES = 60
_log = logging.getLogger("gsvm_gpu")
_log.addHandler(logging.NullHandler())  # Or Python would print each note again, beside the CLI's.


class Listener:
    """Hears every stage and note while `listening`. This base class ignores them."""

    @contextmanager
    def stage(self, name: str, total: float | None) -> Iterator[Advance]:
        yield lambda done: None

    def tile_pass(self, tiles: int) -> AbstractContextManager[Advance]:
        return nullcontext(lambda done: None)

    def note(self, message: str) -> None:
        pass

    def announce(self, message: str) -> None:
        pass


class Record(Listener):
    """Keeps the seconds spent in each stage, and each distinct note."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.notes: list[str] = []

    @contextmanager
    def stage(self, name: str, total: float | None) -> Iterator[Advance]:
        started = perf_counter()
        yield lambda done: None
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - started

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)


_NOBODY = (Listener(),)
_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
_stage: ContextVar[str] = ContextVar("stage", default="Working")
_held: ContextVar[list[str] | None] = ContextVar("held notes", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def unheard() -> Iterator[None]:
    """Nobody hears of the block's stages."""
    token = _listeners.set(_NOBODY)
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def stage(name: str, total: float | None = None) -> Iterator[Advance]:
    """Mark a stretch of work. Call the yielded function with each amount of `total` done."""
    if _listeners.get() is _NOBODY:
        yield lambda done: None
        return
    with ExitStack() as stack:
        hooks = [stack.enter_context(each.stage(name, total)) for each in _listeners.get()]
        stack.callback(_stage.set, _stage.get())  # A generator may end in another context.
        _stage.set(name)
        started = perf_counter()
        _log.debug("%s...", name)
        yield partial(_advance_all, hooks)
        _log.info("%s: %.2f s", name, perf_counter() - started)


@contextmanager
def tile_pass(tiles: int) -> Iterator[Advance]:
    """Mark one pass of the current stage over a large region. Long ones say how long is left."""
    name, started, lock = _stage.get(), perf_counter(), Lock()
    done, said = 0.0, started

    def estimate(more: float) -> None:
        nonlocal done, said
        with lock:
            done, now = done + more, perf_counter()
            if now - said > _SECONDS_BETWEEN_ESTIMATES and done < tiles:
                said, minutes = now, (now - started) * (tiles / done - 1) / 60
                announce(f"{name}: {done:,.0f} of {tiles:,} tiles, {minutes:,.1f} minutes left")

    with ExitStack() as stack:
        hooks = [stack.enter_context(each.tile_pass(tiles)) for each in _listeners.get()]
        yield partial(_advance_all, [*hooks, estimate])


def _advance_all(hooks: list[Advance], done: float) -> None:
    for hook in hooks:
        hook(done)


@contextmanager
def holding_notes(held: list[str]) -> Iterator[None]:
    """Put the block's notes in `held`, and tell nobody yet."""
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)


def note(message: str) -> None:
    """Tell the user one plain sentence, such as an alignment made or a shortfall."""
    if (held := _held.get()) is not None:
        held.append(message)
        return
    listeners = _listeners.get()
    if not any(isinstance(each, Record) and message in each.notes for each in listeners):
        _log.warning("%s", message)
    for listener in listeners:
        listener.note(message)


def announce(message: str) -> None:
    """Tell the user about the work itself, such as the device. Unlike a note, it is not kept."""
    _log.info("%s", message)
    for listener in _listeners.get():
        listener.announce(message)

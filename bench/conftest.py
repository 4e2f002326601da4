"""Races our code against peers in one process, and prints the ratios."""

import os
from pathlib import Path
from time import perf_counter

import pytest

from bench.floors import rates
from gsvm_gpu.backends.cpu.threads import limit_threads

LINES, DEVICES = [], set()
ENOUGH_SECONDS = 2.0


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=1, help="threads for both sides")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("GSVM_DATA"):
        pytest.skip("GSVM_DATA is not set")
    return Path(os.environ["GSVM_DATA"]).resolve()


def best_seconds(work):
    """The best of five tries, or of as many as fit in a few seconds."""
    tries = []
    while len(tries) < 5 and sum(tries) < ENOUGH_SECONDS:
        started = perf_counter()
        work()
        tries.append(perf_counter() - started)
    return min(tries)


@pytest.fixture
def say():
    """Add a line to the closing table."""
    return LINES.append


@pytest.fixture
def race(benchmark, request):
    def run(title, *, ours, peers, floor=None, device="cpu"):
        with limit_threads(request.config.getoption("threads")):
            ours()  # Compiles.
            if benchmark.stats:  # pytest-benchmark records only a test's first race.
                our_seconds = best_seconds(ours)
            else:
                benchmark.pedantic(ours, rounds=3)
                our_seconds = benchmark.stats.stats.min
            if floor:
                LINES.append(f"{title}: {our_seconds / floor.seconds(device):.3g} times its floor")
                DEVICES.add(device)
            for name, peer in peers.items():
                seconds = best_seconds(peer.work) * peer.scale
                ratio = benchmark.extra_info[name] = seconds / our_seconds
                verdict = ""
                if peer.target:
                    verdict = (
                        f"target {peer.target:g}x {'met' if ratio >= peer.target else 'MISSED'}"
                    )
                LINES.append(
                    f"{title}: {our_seconds:.4g} s | {name}: {seconds:.4g} s | "
                    f"{ratio:.1f}x {verdict}"
                )
        return our_seconds

    return run


def pytest_terminal_summary(terminalreporter, config):
    if LINES:
        terminalreporter.section(f"ratios (--threads {config.getoption('threads')})")
        for line in LINES:
            terminalreporter.line(line)
        for device in DEVICES:
            said = "Floors on the {}: {:.2g} multiply-adds or {:.2g} bytes a second"
            terminalreporter.line(said.format(device, *rates(device)))

"""The Moore automaton's kernels, through their launchers, against the CPU."""

import numpy as np

from gsvm_gpu.backends import Backend, is_on_gpu, to_host
from gsvm_gpu.growth.ensemble import Reference
from gsvm_gpu.growth.moore import MooreAutomaton
from tests.samples import town


def test_grids_stay_on_the_device(emulator):
    urban, allowed, surface = town((300, 401))
    zones = np.add.outer(np.arange(300) // 200, np.arange(401) // 300)
    truth, quotas = (surface * 3).astype(np.uint8), np.array([[900, 50, 400], [700, 0, 300]])

    def study(device, urban, allowed, surface, zones, truth):
        automaton = MooreAutomaton(urban, allowed, zones=zones, device=device)
        reference = Reference(truth, zones + 1, 3)
        runs = automaton.simulate(surface, quotas, runs=4, keep=1, reference=reference)
        outcomes = automaton.outcomes(surface, quotas, runs=4, reference=reference)
        assert outcomes.tolist() == runs.outcomes.tolist() and runs.standard_error() > 0
        return runs.probability(), *runs.forecast(quotas, surface, zones), *runs.saved_runs[0]

    grids = [Backend("cuda").asarray(grid) for grid in (urban, allowed, surface, zones, truth)]
    uploaded = emulator.to_device
    found = study("cuda", *grids)
    assert emulator.to_host < 2000 and emulator.to_device - uploaded < 40_000
    assert all(map(is_on_gpu, found))
    for ours, theirs in zip(
        study("cpu", urban, allowed, surface, zones, truth), found, strict=True
    ):
        np.testing.assert_array_equal(to_host(theirs), ours)

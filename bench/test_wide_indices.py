"""The automaton past 2^31 cells. It needs about 4 GiB, which is why it is not among the tests."""

import numpy as np
import pytest

from gsvm_gpu.backends import get_backend, to_host
from gsvm_gpu.backends.protocol.moore import SEGMENT, MooreWorld
from gsvm_gpu.growth.ensemble import single_run
from gsvm_gpu.growth.moore import MooreRule
from tests import references


@pytest.mark.parametrize("parcel", [0, 3])
def test_cells_past_two_to_the_31_on_the_cpu_or_gpu(parcel):
    backend, side, corner = get_backend(), 46_400, 12
    xp, cells, rule = backend.xp, side * side, MooreRule(1, 0, 1, parcel)
    length = cells + 2 * SEGMENT
    surface = xp.zeros((1, length), np.float32)
    surface[0, :cells].reshape(side, side)[-corner:, -corner:] = 1
    world = MooreWorld(
        *(side, side, xp.zeros(length, np.uint8), surface, xp.zeros(2, np.int32)),
        *(xp.zeros(SEGMENT, np.uint16), backend.asarray([[0, length // SEGMENT]], np.int64)),
        *(
            backend.asarray(np.pad(rule.neighbourhood_weight(), (0, 7))),
            backend.asarray(rule.noise()),
            parcel,
            corner**2,
            0,
        ),
    )
    run = single_run(backend.moore.grow(world, np.array([[[30], [114]]]), np.arange(1)), 0)
    run = run._make(map(to_host, run))

    rows, columns = np.indices((corner, corner)).reshape(2, -1) + side - corner
    assert run.cells.min() > 2**31 and np.array_equal(run.cells, rows * side + columns)
    counter = (rows // 3, columns // 3, 0, 2**32 - 1) if parcel else (run.cells, 0, 0, 0)
    luck = references.philox(0, *counter)[0] >> 20
    assert luck[run.steps == 0].min() >= luck[run.steps == 1].max()

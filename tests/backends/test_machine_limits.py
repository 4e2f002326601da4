"""Control groups, the thread count and the cache of machine code."""

import errno
import importlib.util

import numba
import psutil
import pytest
from numba.core.caching import IndexDataCacheFile
from numba.np.ufunc import parallel

from gsvm_gpu.backends import Backend, cgroups
from gsvm_gpu.backends.cpu.compiling import compiled
from gsvm_gpu.backends.cpu.threads import limit_threads, thread_count

GIB = 2**30


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets the process's groups, and their files. The machine has 64 cores."""
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 64)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)

    def set_up(membership, files):
        for name, content in (files | {"cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        cgroups._memory_limits.cache_clear()
        cgroups.cpu_quota.cache_clear()

    yield set_up
    cgroups._memory_limits.cache_clear()
    cgroups.cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "left"),
    [
        ("0::/", {"memory.max": 8 * GIB}, 7),
        ("0::/job/step/task", {"job/memory.max": 4 * GIB, "job/step/task/memory.max": "max"}, 3),
        ("0::/a", {"a/memory.max": 8 * GIB, "a/memory.stat": f"anon {6 * GIB}\nfile {GIB}"}, 2),
        ("0::/a", {"b/memory.max": GIB}, float("inf")),
        ("4:memory:/slurm/job\n0::/", {"memory/slurm/memory.limit_in_bytes": 3 * GIB}, 2),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 2 * GIB}, 1),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, float("inf")),
    ],
)
def test_the_tightest_memory_limit_counts(machine, membership, files, left):
    machine(membership, files)
    assert cgroups.memory_left(own_bytes=GIB) == left * GIB


def test_free_memory_keeps_to_a_nested_limit(machine):
    machine("0::/a/b", {"a/memory.max": psutil.Process().memory_info().rss + 2**25})
    assert 0 < Backend("cpu").free_bytes() < 2**26


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "10000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("1:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": 300, "cpu/a/cpu.cfs_period_us": 100}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 64),
    ],
)
def test_threads_keep_to_a_quota_unless_set(machine, monkeypatch, membership, files, threads):
    machine(membership, files)
    assert thread_count() == threads
    with limit_threads(5), limit_threads(None):
        assert thread_count() == 5
    monkeypatch.setenv("NUMBA_NUM_THREADS", "64")
    assert thread_count() == 64


def test_counting_threads_does_not_start_numbas_pool(monkeypatch):
    """That would fix the start method of multiprocessing."""
    monkeypatch.setattr(parallel, "_launch_threads", lambda: pytest.fail("The pool was started."))
    assert thread_count() >= 1


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "Full")])
def test_a_failed_write_never_leaves_old_machine_code_in_use(tmp_path, monkeypatch, fault):
    (path := tmp_path / "loop.py").write_text("def answer():\n    return ANSWER\n")

    def loop(version):
        """As a new process would have it. Only the compiler differs, as the answer shows."""
        monkeypatch.setattr(numba, "__version__", str(version))
        spec = importlib.util.spec_from_file_location("loop", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.ANSWER = version
        return compiled(module.answer)

    def fail(*_):
        raise fault

    assert loop(1)() == 1
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", fail)
        if isinstance(fault, OSError):
            assert loop(2)() == 2
        else:
            with pytest.raises(KeyboardInterrupt):
                loop(2)()
    assert loop(2)() == 2
    cached = loop(2)
    assert cached() == 2 and cached.stats.cache_hits.total() == 1
    for file in tmp_path.rglob("*.nb[ic]"):
        file.write_bytes(b"")
    assert loop(2)() == 2

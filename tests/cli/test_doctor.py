import pytest

from gsvm_gpu.backends import Backend
from gsvm_gpu.backends.cuda import cuml_svc, moore
from gsvm_gpu.cli import main
from tests.emulator import machine


def doctor(capsys, device):
    with pytest.raises(SystemExit) as stopped:
        main(["doctor", "--device", device])
    return stopped.value.code, capsys.readouterr().out


def test_on_the_cpu(capsys):
    status, said = doctor(capsys, "cpu")
    assert status == 0 and "ok: Global SVM, cpu against libsvm" in said and "cuML" not in said


def test_on_cuda(capsys, cuda):
    status, said = doctor(capsys, "cuda")
    assert status == 0 and said.count("cuda against cpu") == 7 and "the final fit." in said


def test_it_tries_the_launches_with_most_shared_memory(capsys, small_cuda):
    """Both kernels hold themselves to 32 KiB of tables."""
    assert doctor(capsys, "cuda")[0] == 0
    largest = {each.name for each in machine.current.launches if each.shared_bytes >= 32 * 1024}
    assert largest >= {"rbf_margins", "simulate"}


def test_a_launch_that_fails_is_explained_and_the_rest_are_tried(capsys, emulator, monkeypatch):
    def fail(*_):
        raise Backend("cuda").xp.cuda.runtime.CUDARuntimeError(702)

    monkeypatch.setattr(moore, "grow", fail)
    monkeypatch.setattr(cuml_svc, "_load", lambda: (None, "cuML cannot be used."))
    status, said = doctor(capsys, "cuda")
    assert status == 1 and said.count("FAILED") == 1 and "ok: SLEUTH" in said
    assert "FAILED: Moore automaton, cuda against cpu: The driver stopped" in said
    assert "cuML cannot be used." in said

"""gsvm doctor"""

import typer

from gsvm_gpu.cli._options import Device


def doctor(device: Device = "auto") -> None:
    """Show devices and versions, and test the GPU against the CPU."""
    from gsvm_gpu.backends import Backend, get_backend, gpu_obstacle
    from gsvm_gpu.cli._console import showing_progress
    from gsvm_gpu.workflows.doctor import cuml_state, self_test
    from gsvm_gpu.workflows.record import versions

    backend, obstacle = get_backend(device), gpu_obstacle()
    print(", ".join(f"{name} {version}" for name, version in versions().items()))
    print(f"CPU: {Backend('cpu').description}")
    print(f"GPU: {f'none. {obstacle}' if obstacle else Backend('cuda').description}")
    if backend != Backend("cpu"):
        print(cuml_state(backend))
    with showing_progress():
        checks = list(self_test(backend))
    print(*checks, sep="\n")
    if not all(check.passed for check in checks):
        raise typer.Exit(1)

"""`gsvm demo`: a generated city, run from start to end."""

from pathlib import Path

from gsvm_gpu.backends import get_backend
from gsvm_gpu.errors import OutputError
from gsvm_gpu.io.staging import staged
from gsvm_gpu.progress import announce
from gsvm_gpu.workflows.demo_city import write_demo
from gsvm_gpu.workflows.run import RunResult, run


def run_demo(out: Path, *, device: str, threads: int | None, seed: int | None) -> RunResult:
    """Write the city into `out`/city and its results into `out`. An edited study is left alone."""
    get_backend(device)
    with staged(out / "city") as fresh:
        written = write_demo(fresh)
        study = out / "city" / written.name
        if study.exists() and study.read_bytes() != written.read_bytes():
            raise OutputError(
                f"{study} is not the demo's own study, and would be replaced. "
                "Run it with `gsvm run`, or give the demo another folder with --out."
            )
    announce(f"Study: {study}")
    return run(study, out, device=device, threads=threads, seed=seed)

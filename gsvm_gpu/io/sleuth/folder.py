"""How `test`, `calibrate` and `predict` share one folder, though their files share names."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gsvm_gpu.io.folders import lock_directory
from gsvm_gpu.io.manifest import is_as_recorded, read_manifest, sidecars
from gsvm_gpu.io.sleuth.logs import CALIBRATION_FILE
from gsvm_gpu.io.staging import staged
from gsvm_gpu.progress import announce


@contextmanager
def staged_mode(
    out: Path, mode: str, tables: Collection[str], others: Collection[str], inputs: Collection[Path]
) -> Iterator[tuple[Path, Path]]:
    """Yield the folders for a mode's `others` files and for its `tables`, as `staged` does.

    A calibration's tables never move: beside them, another mode's go into a subfolder of its name.
    A test or prediction that is in the way moves into its own subfolder.
    """
    beside_calibration = mode != "calibrate" and (out / CALIBRATION_FILE).exists()
    subfolder = f"{mode}/" if beside_calibration else ""
    names = [*others, *(subfolder + name for name in tables)]
    with lock_directory(out):
        for earlier in "test", "predict":
            if earlier != mode:
                _set_aside(out, earlier, names, inputs)
        with staged(out, f"sleuth {mode}", names, inputs=inputs) as folder:
            (folder / subfolder).mkdir(exist_ok=True)
            yield folder, folder / subfolder
    if beside_calibration:
        announce(f"The calibration's tables stay; those of {mode} are in {out / mode}.")


def _set_aside(out: Path, mode: str, wanted: Collection[str], inputs: Collection[Path]) -> None:
    """Move the results of `mode` into its subfolder, if any has one of the `wanted` names."""
    command = f"sleuth {mode}"
    own = {name: entry for name, entry in read_manifest(out).items() if entry.command == command}
    if not any(name in own and is_as_recorded(out / name, own[name]) for name in wanted):
        return
    files = [out / name for name, entry in own.items() if is_as_recorded(out / name, entry)]
    with staged(out, command, [f"{mode}/{file.name}" for file in files], inputs=inputs) as folder:
        (folder / mode).mkdir()
        for file in *files, *sidecars(files):
            shutil.copy2(file, folder / mode)
    announce(f"The results of the earlier {mode} were moved to {out / mode}.")

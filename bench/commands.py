"""Every command, through the command line and through Python, on generated regions, in seconds.

python -m bench.commands FOLDER [--threads N] [--only COMMAND]... [--region NAME]...
"""

import argparse
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import gsvm_gpu
from bench.functions import seconds
from bench.regions import ODD, SIZES, URBAN
from gsvm_gpu.backends.cpu.threads import limit_threads
from gsvm_gpu.workflows.sleuth_scenario import ScenarioJob

MAPS = {
    "earlier": "x.land.2008.tif",
    "start": "x.land.2016.tif",
    "observed": "x.land.2024.tif",
    "simulated": "run/urban.tif",
    "suitability": "run/suitability.tif",
    "probability": "run/probability.tif",
    "urban": URBAN,
}


def on_study(name):
    return f"study.toml --out {name}", lambda: getattr(gsvm_gpu, name)("study.toml", name)


def on_scenario(name):
    return "scenario", lambda: getattr(ScenarioJob(Path("scenario")), name)()


COMMANDS = {
    "check": ("study.toml", lambda: gsvm_gpu.check("study.toml")),
    "run": on_study("run"),
    "validate": (
        " ".join(f"--{option} {value}" for option, value in MAPS.items()),
        lambda: gsvm_gpu.validate(**MAPS),
    ),
    **{name: on_study(name) for name in ("hindcast", "sweep", "batch", "compare")},
    **{f"sleuth {name}": on_scenario(name) for name in ("test", "calibrate", "predict")},
}
OF_NO_REGION = ("--help", "doctor", "demo", "sleuth dna --coefficients 2 20 40 30 60 --out dna")


def command_line(text):
    command = [sys.executable, "-m", "gsvm_gpu", *text.split()]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def main():
    regions, parser = SIZES | ODD, argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", action="append", choices=COMMANDS)
    parser.add_argument("--region", action="append", choices=regions)
    asked = parser.parse_args()
    folders = {name: asked.folder / name for name in asked.region or regions}
    for name, folder in folders.items():
        regions[name].write(folder)
    threads = f"--threads {asked.threads}" if asked.threads else ""
    print(f"{'command line / Python':22}" + "".join(f"{name:>15}" for name in folders))
    for name in asked.only or COMMANDS:
        arguments, call = COMMANDS[name]
        print(f"{name:22}", end="")
        for folder in folders.values():
            with chdir(folder), limit_threads(asked.threads):
                both = command_line(f"{name} {arguments} {threads}"), seconds(call)
            print("{:.1f} / {:.2f}".format(*both).rjust(15), end="", flush=True)
        print()
    with chdir(asked.folder):
        for text in () if asked.only else OF_NO_REGION:
            print(f"{text[:10]:22}{command_line(text):15.2f}")


if __name__ == "__main__":
    main()

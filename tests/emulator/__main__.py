"""Run a module with the emulator as its GPU: python -m tests.emulator gsvm_gpu doctor"""

import runpy
import sys

from tests.emulator import emulated

with emulated():
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)

"""What every device provides: batched primitives, one module a topic."""

from typing import Any

Array = Any
"""A NumPy or a CuPy array."""

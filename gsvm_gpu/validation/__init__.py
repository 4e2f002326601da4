"""Measures of how well a simulated map meets an observed one.

Maps are NumPy or CuPy arrays of one shape. The work is done on the GPU if any lies there. A cell
counts if it is in `where` and no map has it masked or NaN. An undefined measure is None.
"""

"""Turns an elementwise formula into a vectorised numba loop, with any derivatives of it."""

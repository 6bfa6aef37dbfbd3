"""Measurements of accuracy and speed, for the manual. Run each with `python -m benchmarks.NAME`."""

# As in the `motord` command, the package is imported before NumPy.
import motord  # noqa: F401

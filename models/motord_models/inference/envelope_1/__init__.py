"""The released front end `envelope-1`. Users' models depend on every value that it outputs.

It has its own peak detection and frozen thresholds, so that the detectors and their thresholds can
change freely. `tests/released/` pins its output.
"""

"""Outputs that deliver verdicts. `base` defines the interface, and `registry` lists the outputs."""

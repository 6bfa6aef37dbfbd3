"""Sample sources: DAQ, oscilloscope, recording files and simulator."""

import os

# OpenBLAS reads this once, when NumPy loads, so the other two packages import this one first.
# The matrices are small: worker threads would only spin, and double the CPU time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

"""The service and its command line."""

import motord_drivers  # noqa: F401  # Limits BLAS to one thread before NumPy loads.

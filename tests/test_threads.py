"""A BLAS worker thread spins while idle, which doubles the CPU time of a verdict."""

import os
import subprocess
import sys

import pytest

PROBE = """
import {module}, scipy.linalg, threadpoolctl
pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
print(max(pool["num_threads"] for pool in pools))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "module", ["motord.cli.main", "motord.demo", "motord_models.training.base"]
)
def test_entry_point_limits_blas_to_one_thread(module):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", PROBE.format(module=module)]
    assert subprocess.check_output(command, env=environment, text=True) == "1\n"

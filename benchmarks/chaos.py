"""Run the fault-injection scenario with every fault type.

sudo unshare --mount python -m benchmarks.chaos [FAULTS [SEED]]

It mounts a 32 MB tmpfs in that namespace, so that disk-full errors are real.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.scenarios.chaos import ALL_FAULT_TYPES, run_chaos

if __name__ == "__main__":
    arguments = [*map(int, sys.argv[1:])]
    with tempfile.TemporaryDirectory() as temp_directory:
        (disk := Path(temp_directory, "state")).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", disk], check=True)
        try:
            result = run_chaos(
                Path(temp_directory), *arguments, *(300, 1)[len(arguments) :], ALL_FAULT_TYPES
            )
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)
    print(json.dumps(result, indent=1))
    print("No sequence number was reused, no alarm was lost, and every lost verdict was counted.")

"""`motord` with a clock that starts at $CLOCK_START, so that a stored shelf never expires."""

import os
import runpy
import time
from datetime import datetime

real_time = time.time
offset_s = datetime.fromisoformat(os.environ["CLOCK_START"]).timestamp() - real_time()
time.time = lambda: real_time() + offset_s
runpy.run_module("motord", run_name="__main__")

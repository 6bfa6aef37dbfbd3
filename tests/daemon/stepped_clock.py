"""`motord` with a system clock that SIGUSR1 steps by +1 hour, and SIGUSR2 by -1 day."""

import signal
import time

from motord.cli.main import main

real_time, steps_s = time.time, []
time.time = lambda: real_time() + sum(steps_s)
signal.signal(signal.SIGUSR1, lambda *_: steps_s.append(3600))
signal.signal(signal.SIGUSR2, lambda *_: steps_s.append(-86_400))
main()

"""`motord` with a pipeline that hangs from SIGUSR1 until SIGUSR2."""

import signal
import sys
import time

from motord.cli.main import main
from motord.pipeline.pipeline import Pipeline

original_push, hang_requests = Pipeline.push_block, []


def push_or_hang(*arguments):
    if hang_requests:
        print("hung", file=sys.stderr, flush=True)
    while hang_requests:
        time.sleep(0.01)
    return original_push(*arguments)


Pipeline.push_block = push_or_hang
signal.signal(signal.SIGUSR1, lambda *_: hang_requests.append(True))
signal.signal(signal.SIGUSR2, lambda *_: hang_requests.clear())
main()

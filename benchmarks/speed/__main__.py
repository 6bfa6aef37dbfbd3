"""Measures speed and writes docs/speed.md: `make bench`."""

import platform
import tempfile
from pathlib import Path

from benchmarks.speed import commands, library, service
from tools.manual.pages import get_cpu_model, run_benchmarks

SECTIONS = {
    "verdict": library.build_verdict_cpu_section,
    "peers": library.build_peer_comparison_section,
    "service": service.build_service_section,
    "overload": service.build_overload_section,
    "commands": commands.build_commands_section,
}


if __name__ == "__main__":
    introduction = f"""# Speed

`make bench` writes this page in about 20 minutes. Signals are simulated; a motor is four channels at
10 kHz with a verdict each second. Measured on a virtual machine with two cores of an {get_cpu_model()}
and Python {platform.python_version()}; expect an edge computer to be several times slower. The
sections after [Commands](#commands) were measured separately, as each one describes.
"""
    with tempfile.TemporaryDirectory() as temp_directory:
        run_benchmarks("speed.md", introduction, SECTIONS, Path(temp_directory))

"""Check that the running interpreter suits the service, and print its real path.

Usage: PYTHON check_python.py VERSION INSTALL_DIRECTORY

The exit status is 1 for an incompatible interpreter, and 3 for one that the service cannot access.
Older interpreters run this file too, so it must not use newer syntax.
"""

import platform
import stat
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

EXIT_INACCESSIBLE = 3
# ProtectHome and PrivateTmp in motord.service hide these.
HIDDEN_DIRECTORIES = "/home", "/root", "/run/user", "/tmp", "/var/tmp"


def find_compatibility_error(executable, expected_version, install_directory):
    if not platform.python_version().startswith(f"{expected_version}."):
        return f"it is Python {platform.python_version()}, expected {expected_version}"
    if sys.maxsize < 2**32 or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "it is a 32-bit or free-threaded build, expected the default 64-bit build"
    if not find_spec("ensurepip"):
        return f"it has no ensurepip module: install python{expected_version}-venv"
    if executable.is_relative_to(install_directory.resolve() / "releases"):
        return "it is part of a release, which a later upgrade deletes"
    return None


def find_access_error(executable):
    for directory in HIDDEN_DIRECTORIES:
        if executable.is_relative_to(Path(directory).resolve()):
            return f"the service's sandbox hides {directory}"
    for path in executable, *executable.parents:
        if not path.stat().st_mode & stat.S_IXOTH:
            return f"the motord user has no execute permission on {path}"
    return None


def main():
    expected_version, install_directory = sys.argv[1:]
    # In a virtual environment, this is the interpreter that the environment was created from.
    executable = Path(sys._base_executable).resolve()
    if error := find_compatibility_error(executable, expected_version, Path(install_directory)):
        sys.exit(f"{executable}: {error}")
    print(executable)
    if error := find_access_error(executable):
        print(f"{executable}: {error}", file=sys.stderr)
        sys.exit(EXIT_INACCESSIBLE)


if __name__ == "__main__":
    main()

"""Build the offline archive, which contains the installer, Python and every wheel."""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY = Path(__file__).parents[1]
LOCK_PATH = Path("deploy/requirements.lock")
INCLUDED_PATHS = "CHANGELOG.md", "LICENSE", "README.md", "deploy", "docs", "systemd"
PYTHON_VERSION = (REPOSITORY / ".python-version").read_text().strip()
# Debian architecture: (machine in wheel tags, conda platform).
ARCHITECTURES = {"amd64": ("x86_64", "linux-64"), "arm64": ("aarch64", "linux-aarch64")}
# glibc 2.17 is the oldest that wheels are built for, and 2.36 is Debian 12's.
MIN_GLIBC_MINOR, MAX_GLIBC_MINOR = 17, 36
# Python and its libraries are relocatable, but OpenSSL's certificate directory is compiled in.
INTERPRETER_PREFIX = "/opt/motord/current/python"
UNUSED_INTERPRETER_PATHS = (
    "conda-meta",
    "include",
    "share/doc",
    "share/info",
    "share/man",
    f"lib/python{PYTHON_VERSION}/site-packages",
    "bin/pip",
    "bin/pip3",
    "ssl",
)


def read_project_metadata() -> dict:
    return tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


def parse_lock(lock: str) -> Iterator[tuple[Requirement, str]]:
    """Yield each requirement in `lock` with its `--hash` options."""
    for line in lock.replace("\\\n", "").splitlines():
        requirement, hashes = re.split(r"\s+(?=--hash)", line, maxsplit=1)
        yield Requirement(requirement), hashes


def find_unsatisfied_dependencies(lock: str, dependencies: Iterable[str]) -> list[str]:
    """Return the `dependencies` that `lock` omits or pins to a version outside their range."""
    pins = [(entry.name, pin.version) for entry, _ in parse_lock(lock) for pin in entry.specifier]
    return [
        str(dependency)
        for dependency in map(Requirement, dependencies)
        if not any(
            name == canonicalize_name(dependency.name) and version in dependency.specifier
            for name, version in pins
        )
    ]


def run_pip(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def download_wheels(lock: str, machine: str, wheel_directory: Path) -> None:
    # pip evaluates markers for the build host, not for the target.
    marker_environment = {
        "implementation_name": "cpython",
        "os_name": "posix",
        "platform_machine": machine,
        "platform_python_implementation": "CPython",
        "platform_system": "Linux",
        "python_full_version": f"{PYTHON_VERSION}.0",
        "python_version": PYTHON_VERSION,
        "sys_platform": "linux",
    }
    glibc_minors = range(MAX_GLIBC_MINOR, MIN_GLIBC_MINOR - 1, -1)
    tags = "manylinux2014", *(f"manylinux_2_{minor}" for minor in glibc_minors)
    with tempfile.NamedTemporaryFile("w") as requirements_file:
        for entry, hashes in parse_lock(lock):
            if not entry.marker or entry.marker.evaluate(marker_environment):
                print(f"{entry.name}{entry.specifier} {hashes}", file=requirements_file, flush=True)
        run_pip(
            *("download", "--no-deps", "--require-hashes", "--only-binary=:all:"),
            *(f"--platform={tag}_{machine}" for tag in tags),
            *("--python-version", PYTHON_VERSION, "--requirement", requirements_file.name),
            *("--dest", wheel_directory),
        )


def normalize_permissions(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "root", "root"
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def filter_interpreter_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    path = Path(member.name).relative_to("python")
    if str(path) in UNUSED_INTERPRETER_PATHS or path.name == "__pycache__":
        return None
    return normalize_permissions(member)


def pack_interpreter(conda_platform: str, output_path: Path) -> None:
    """Write conda-forge's Python for `conda_platform` to a tar file, under `python/`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        prefix = Path(temporary_directory, "python")
        subprocess.run(
            [
                *("micromamba", "create", "--yes", "--quiet", "--no-pyc", "--always-copy"),
                *("--override-channels", "--channel", "conda-forge", "--platform", conda_platform),
                *("--prefix", prefix, "--relocate-prefix", INTERPRETER_PREFIX),
                # The build string excludes the free-threaded build.
                f"python={PYTHON_VERSION}.*=*_cp{PYTHON_VERSION.replace('.', '')}",
            ],
            env=os.environ | {"CONDA_OVERRIDE_GLIBC": f"2.{MAX_GLIBC_MINOR}"},
            check=True,
        )
        for record_path in prefix.glob("conda-meta/*.json"):
            record = json.loads(record_path.read_text())
            license_directory = prefix / "licenses" / record_path.stem
            license_directory.mkdir(parents=True)
            (license_directory / "SPDX").write_text(f"{record['license']}\n")
            for path in Path(record["extracted_package_dir"]).glob("info/licenses/*"):
                path.copy_into(license_directory)
        # Trust the system's certificate authorities instead of conda-forge's bundle.
        ssl_directory = Path(temporary_directory, "ssl")
        ssl_directory.mkdir()
        (ssl_directory / "cert.pem").symlink_to("/etc/ssl/certs/ca-certificates.crt")
        (ssl_directory / "certs").symlink_to("/etc/ssl/certs")
        output_path.parent.mkdir(exist_ok=True)
        with tarfile.open(output_path, "w") as tar:
            tar.add(prefix, "python", filter=filter_interpreter_member)
            tar.add(ssl_directory, "python/ssl", filter=normalize_permissions)


def format_checksums(directory: Path, paths: Iterable[Path]) -> str:
    """Return input for `sha256sum --check`, with `paths` relative to `directory`."""
    return "".join(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(directory)}\n"
        for path in sorted(paths)
    )


def build_archive(lock: str, architectures: Sequence[str], output_directory: Path) -> Path:
    name = f"motord-{read_project_metadata()['version']}"
    with tempfile.TemporaryDirectory() as temporary_directory:
        tree = Path(temporary_directory, name)
        # Only tracked files, so that an untracked key or password is never included.
        tracked_paths = subprocess.check_output(
            ["git", "ls-files", "-z", *INCLUDED_PATHS], cwd=REPOSITORY, text=True
        )
        for path in filter(None, tracked_paths.split("\0")):
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(REPOSITORY / path, tree / path)
        (tree / LOCK_PATH).write_text(lock)
        wheel_directory = tree / "wheels"
        run_pip("wheel", "--no-deps", "--no-build-isolation", "-w", wheel_directory, REPOSITORY)
        for architecture in architectures:
            machine, conda_platform = ARCHITECTURES[architecture]
            pack_interpreter(conda_platform, tree / f"python/{architecture}.tar")
            download_wheels(lock, machine, wheel_directory)
        (tree / "ARCHITECTURES").write_text("\n".join(architectures) + "\n")
        checksums = format_checksums(tree, filter(Path.is_file, tree.rglob("*")))
        (tree / "SHA256SUMS").write_text(checksums)
        output_directory.mkdir(parents=True, exist_ok=True)
        archive = output_directory / f"{name}-offline.tar.gz"
        # Wheels are already compressed, so a higher level gains little.
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            tar.add(tree, name, filter=normalize_permissions)
    Path(f"{archive}.sha256").write_text(format_checksums(output_directory, [archive]))
    return archive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "architectures", nargs="*", choices=list(ARCHITECTURES), help="default: all"
    )
    parser.add_argument("--output-directory", type=Path, default=REPOSITORY / "dist")
    arguments = parser.parse_args()
    if not shutil.which("micromamba"):
        sys.exit(
            "micromamba is not on PATH, and is required to download Python: see docs/install.md"
        )
    lock = (REPOSITORY / LOCK_PATH).read_text()
    if unsatisfied := find_unsatisfied_dependencies(lock, read_project_metadata()["dependencies"]):
        sys.exit(f"{LOCK_PATH} does not satisfy {', '.join(unsatisfied)}: run make lock")
    architectures = sorted(set(arguments.architectures or ARCHITECTURES))
    try:
        archive = build_archive(lock, architectures, arguments.output_directory)
    except subprocess.CalledProcessError as error:
        sys.exit(f"no archive was built: {error.cmd[0]} exited with status {error.returncode}")
    print(f"{archive}: {archive.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()

"""Test the installer in a temporary root, with a reduced lock and this environment's packages.

`tools/offline_install.py` tests the complete archive in a Debian root.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from deploy import check_python, make_archive
from tests.deploy.shipped_brokers import DEPLOY, REPOSITORY, require_program

LOCK = (REPOSITORY / make_archive.LOCK_PATH).read_text()
PYTHON_NAME = f"python{make_archive.PYTHON_VERSION}"
BASE_EXECUTABLE = Path(sys._base_executable).resolve()
# The only package in the test archive's lock.
LOCKED_PACKAGE = "webencodings"


@pytest.fixture
def offline_environment(tmp_path):
    """Variables that expose the installed packages, except motord, pip and LOCKED_PACKAGE."""
    package_directory = tmp_path / "site-packages"
    package_directory.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("motord", "pip", LOCKED_PACKAGE)):
            (package_directory / package.name).symlink_to(package)
    return os.environ | {
        "PYTHON": "",
        "PYTHONPATH": str(package_directory),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip inverts this variable
    }


@pytest.fixture
def root(tmp_path):
    (directory := tmp_path / "target root").mkdir()
    return directory


@pytest.fixture
def checkout(tmp_path):
    """A copy of the repository with an empty lock."""
    directory = tmp_path / "checkout"
    for name in "daemon", "deploy", "drivers", "models", "systemd":
        shutil.copytree(REPOSITORY / name, directory / name)
    for name in "README.md", "pyproject.toml":
        shutil.copy(REPOSITORY / name, directory)
    (directory / make_archive.LOCK_PATH).write_text("")
    return directory


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    require_program("micromamba")
    architecture = run_command(require_program("dpkg"), "--print-architecture").stdout.strip()
    [lock] = (
        f"{requirement} {hashes}\n"
        for requirement, hashes in make_archive.parse_lock(LOCK)
        if requirement.name == LOCKED_PACKAGE
    )
    return make_archive.build_archive(lock, [architecture], tmp_path_factory.mktemp("dist"))


@pytest.fixture
def extracted_archive(archive, tmp_path):
    subprocess.run(["sha256sum", "--check", f"{archive}.sha256"], cwd=archive.parent, check=True)
    (directory := tmp_path / "usb drive").mkdir()
    subprocess.run(["tar", "-xf", archive, "--strip-components=1"], cwd=directory, check=True)
    return directory


def run_command(*command, env=None):
    return subprocess.run(command, env=env, capture_output=True, text=True)


def run_installer(root, *arguments, env=None, source_directory=REPOSITORY):
    return run_command(source_directory / "deploy/install.sh", "--root", root, *arguments, env=env)


def create_search_path(directory):
    """Create a PATH entry with the commands that the installer runs first, and no Python."""
    directory.mkdir()
    (directory / "dirname").symlink_to(shutil.which("dirname"))
    return directory


@pytest.mark.slow
def test_install_upgrade_rejected_upgrade_and_rollback(
    root, offline_environment, checkout, extracted_archive
):
    """Install from a checkout, then from the archive, then from a wheel."""
    require_program("systemd-sysusers")
    install_directory, config = root / "opt/motord", root / "etc/motord/motord.toml"
    current, previous = install_directory / "current", install_directory / "previous"
    version_command = root / "usr/local/bin/motord", "--version"
    package_directory = Path(offline_environment["PYTHONPATH"])
    for package in Path(sysconfig.get_path("purelib")).glob(f"{LOCKED_PACKAGE}*"):
        (package_directory / package.name).symlink_to(package)
    checkout_options = {
        "env": offline_environment | {"PYTHON": sys.executable},
        "source_directory": checkout,
    }

    result = run_installer(root, **checkout_options)
    assert result.returncode == 0, result.stderr
    assert config.read_text() == (DEPLOY / "examples/motord.toml").read_text()
    assert (root / "etc/udev/rules.d/70-motord.rules").is_file()
    assert "version" in run_command(*version_command, env=offline_environment).stdout
    unit = (root / "etc/systemd/system/motord.service").read_text()
    assert os.access(root / unit.split("ExecStart=/")[1].split()[0], os.X_OK)
    assert (current / "bin" / PYTHON_NAME).readlink() == BASE_EXECUTABLE
    first_release = current.resolve()
    assert first_release.stat().st_mode & 0o005 == 0o005

    config.write_text(edited_config := config.read_text().replace("line-3", "line-9"))
    (incomplete_release := install_directory / "releases/incomplete").mkdir()
    empty_index = offline_environment | {"PIP_NO_INDEX": "0", "PIP_INDEX_URL": root.as_uri()}
    result = run_installer(root, env=empty_index, source_directory=extracted_archive)
    assert result.returncode == 0, result.stderr
    assert "version" in run_command(*version_command, env=offline_environment).stdout
    assert (current / "bin/python").resolve().is_relative_to(current.resolve() / "python")
    assert (extracted_archive / "deploy/examples/simulator.toml").is_file()
    assert config.read_text() == edited_config
    assert previous.resolve() == first_release != current.resolve()
    assert not incomplete_release.exists()
    assert (root / "etc/passwd").read_text().count("motord:x:") == 1

    result = run_installer(root, "--python", current / "bin/python")
    assert result.returncode == 2
    assert "part of a release" in result.stderr

    config.write_text(edited_config.replace("poles", "polse"))
    expected_state = sorted(install_directory.glob("releases/*")), current.resolve()
    [wheel] = extracted_archive.glob("wheels/motord-*.whl")
    result = run_installer(root, wheel, **checkout_options)
    assert result.returncode == 2
    assert "polse" in result.stderr
    assert (sorted(install_directory.glob("releases/*")), current.resolve()) == expected_state

    assert run_installer(root, "--rollback").returncode == 0
    assert current.resolve() == first_release
    assert "version" in run_command(*version_command, env=offline_environment).stdout

    result = run_installer(root, "--uninstall", env=offline_environment)
    assert (result.returncode, "polse" in result.stderr, current.exists()) == (2, True, True)
    for _ in range(2):
        assert run_installer(root, "--uninstall", "--keep-topics").returncode == 0
    assert config.exists() and not install_directory.exists()


def test_rollback_keeps_release_that_process_runs(root):
    for name in "running", "unused", "previous", "current":
        (root / "opt/motord/releases" / name).mkdir(parents=True)
    for name in "previous", "current":
        (root / "opt/motord" / name).symlink_to(f"releases/{name}")
    argument = root / "opt/motord/releases/running/bin/python"
    with subprocess.Popen([argument], executable=shutil.which("cat"), stdin=subprocess.PIPE):
        assert run_installer(root, "--rollback").returncode == 0
    remaining_names = {path.name for path in root.glob("opt/motord/releases/*")}
    assert remaining_names == {"running", "previous", "current"}


@pytest.mark.slow
def test_bundled_interpreter_uses_system_certificates(extracted_archive, tmp_path):
    [interpreter_archive] = extracted_archive.glob("python/*.tar")
    with tarfile.open(interpreter_archive) as tar:
        tar.extractall(tmp_path, filter="tar")
    script = "import ctypes, sqlite3, ssl; print(ssl.get_default_verify_paths().openssl_cafile)"
    result = run_command(tmp_path / "python/bin" / PYTHON_NAME, "-c", script)
    assert result.stdout == "/opt/motord/current/python/ssl/cert.pem\n", result.stderr
    ca_file = (tmp_path / "python/ssl/cert.pem").readlink()
    assert ca_file == Path("/etc/ssl/certs/ca-certificates.crt")
    assert list(tmp_path.glob("python/licenses/python-3*/LICENSE"))


def test_lock_satisfies_dependencies_and_omits_excluded_packages():
    find_unsatisfied = make_archive.find_unsatisfied_dependencies
    dependencies = make_archive.read_project_metadata()["dependencies"]
    assert not find_unsatisfied(LOCK, dependencies), "run make lock"
    assert find_unsatisfied(LOCK, ["numpy<2", "absent", "npTDMS"]) == ["numpy<2", "absent"]
    assert "ipython" not in {requirement.name for requirement, _ in make_archive.parse_lock(LOCK)}
    assert "://" not in LOCK


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "content", "update_checksums", "expected_error"),
    [
        ("systemd/motord.service", "", False, "does not match SHA256SUMS"),
        ("ARCHITECTURES", "s390x\n", True, "the archive is for s390x"),
        (
            make_archive.LOCK_PATH,
            f"{LOCKED_PACKAGE}=={{version}} --hash=sha256:{64 * '0'}",
            True,
            "DO NOT MATCH THE HASHES",
        ),
    ],
    ids=["corrupt file", "wrong architecture", "wrong wheel hash"],
)
def test_invalid_archive_installs_nothing(
    root, offline_environment, extracted_archive, path, content, update_checksums, expected_error
):
    [wheel] = extracted_archive.glob(f"wheels/{LOCKED_PACKAGE}-*")
    (extracted_archive / path).write_text(content.format(version=wheel.name.split("-")[1]))
    if update_checksums:
        checksums = make_archive.format_checksums(extracted_archive, [extracted_archive / path])
        (extracted_archive / "SHA256SUMS").write_text(checksums)
    result = run_installer(
        root,
        "--python",
        sys.executable,
        env=offline_environment,
        source_directory=extracted_archive,
    )
    assert result.returncode == 2
    assert expected_error in result.stderr
    assert not list(root.glob("opt/motord/releases/*"))


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["absent.whl"], "no such file"),
        (["--force"], "neither an option nor a wheel"),
        (["--rollback"], "no previous release"),
        (["--keep-topics"], "requires --uninstall"),
        (["--root"], "requires an existing directory"),
        (["--python"], "requires the path"),
        (["--python", "/absent/python"], "cannot use /absent/python"),
    ],
)
def test_invalid_arguments_change_nothing(root, arguments, expected_error):
    result = run_installer(root, *arguments)
    assert (result.returncode, list(root.iterdir())) == (2, [])
    assert expected_error in result.stderr


def test_missing_interpreter_error_has_install_command(root, tmp_path):
    result = run_installer(root, env={"PATH": create_search_path(tmp_path / "bin")})
    assert (result.returncode, list(root.iterdir())) == (2, [])
    assert f"-c conda-forge python={make_archive.PYTHON_VERSION}\n" in result.stderr


def test_search_skips_interpreter_that_service_cannot_access(root, tmp_path):
    directory = create_search_path(tmp_path / "bin")
    shutil.copy(BASE_EXECUTABLE, directory / PYTHON_NAME)
    directory.chmod(0o700)
    # The copied executable locates the standard library through ../lib.
    (tmp_path / "lib").symlink_to(Path(sys.base_prefix, "lib"))
    result = run_installer(root, env={"PATH": directory})
    assert (result.returncode, list(root.iterdir())) == (2, [])
    assert f"{directory / PYTHON_NAME}: the " in result.stderr
    assert f"found no {PYTHON_NAME}" in result.stderr


def test_interpreter_in_home_directory_is_inaccessible():
    error = check_python.find_access_error(Path("/home/user/.pyenv/bin/python"))
    assert error == "the service's sandbox hides /home"
    assert check_python.find_access_error(Path("/bin/sh").resolve()) is None


def test_other_python_version_is_incompatible(tmp_path):
    error = check_python.find_compatibility_error(BASE_EXECUTABLE, "3.1", tmp_path)
    assert error.endswith("expected 3.1")

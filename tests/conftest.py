import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from motord.cli.main import main
from tests.recordings import DATA

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data() -> Path:
    """The directory of public recordings, which is not part of the repository."""
    if not DATA.is_dir():
        reason = f"no real recordings at {DATA}; set MOTORD_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return DATA


@pytest.fixture
def motord():
    """Run a subcommand in this process, and return click's result."""
    return lambda *args: CliRunner().invoke(main, [str(a) for a in args], catch_exceptions=False)

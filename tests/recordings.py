"""The path of the public recordings. They state no licence, so are not in the repository."""

import os
from pathlib import Path

DATA = Path(os.environ.get("MOTORD_DATA", Path(__file__).parents[2] / "shared" / "data"))

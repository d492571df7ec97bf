"""Telling one version of the code from another, with no number that someone must remember to raise."""

import hashlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def source_digest(folder: Path) -> str:
    """It changes with any Python file under `folder`. Take it on import, as the files may be upgraded during a run."""
    digest = hashlib.sha256()
    for file in sorted(folder.rglob("[!.]*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]

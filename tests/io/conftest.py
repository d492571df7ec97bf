import gzip

import pytest


@pytest.fixture
def saved(tmp_path):
    """Saves text or bytes under a name, gzipped if the name says so, and gives the path."""

    def save(content, name="a.txt"):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.lower().endswith(".gz") else data)
        return tmp_path / name

    return save

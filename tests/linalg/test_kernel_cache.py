import re
import shutil
import subprocess
import sys
from pathlib import Path

from neuralhelm.linalg.cpu import runtime
from neuralhelm.support import digests

KERNELS = Path(runtime.__file__).parent
CALLER = """
import sys, types
sys.modules["torch"] = types.ModuleType("torch")  # It is slow to import, and this kernel has no use for it.
from neuralhelm.linalg.cpu.caller import answer
print(answer(), sum(answer.stats.cache_hits.values()))
"""


def test_machine_code_is_kept_until_a_file_that_it_calls_changes(tmp_path):
    copy = tmp_path / "neuralhelm/linalg/cpu"
    copy.mkdir(parents=True)
    (tmp_path / "neuralhelm/__init__.py").touch()
    shutil.copy(runtime.__file__, copy)
    (tmp_path / "neuralhelm/support").mkdir()
    shutil.copy(digests.__file__, tmp_path / "neuralhelm/support")
    start = "from neuralhelm.linalg.cpu.runtime import kernel\n"
    (copy / "caller.py").write_text(f"{start}from .table import entry\n@kernel\ndef answer(): return entry()")

    def run(value):
        (copy / "table.py").write_text(f"{start}@kernel\ndef entry(): return {value}")
        return subprocess.check_output([sys.executable, "-Bc", CALLER], cwd=tmp_path, text=True).split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_kernels_import_nothing_from_outside_the_folder_that_is_watched():
    for file in set(KERNELS.glob("*.py")) - {Path(runtime.__file__)}:
        assert not re.findall(r"(?:from|import) neuralhelm(?!\.linalg\.cpu)", file.read_text()), file.name

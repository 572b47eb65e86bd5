"""scripts/lint on a copy of the base module: it finds faults, and its cache neither hides one nor forgets a pass."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
PARTS = [".clang-format", ".clang-tidy", "CMakeLists.txt", "CMakePresets.json"]
FOLDERS = ["cmake", "scripts", "src/base", "include/eaves/base"]


def copy_of_base(root):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, root / folder)
    for source in (root / "src/base").glob("*.cpp"):
        if source.name != "embedded.cpp":
            source.unlink()
    for name in PARTS:
        shutil.copy(ROOT / name, root / name)
    subprocess.run(["git", "init", "-q", root], check=True)
    return root


@pytest.mark.slow
def test_a_pass_is_shared_by_checkouts_until_a_header_changes(tmp_path):
    def lint(root):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        command = [root / "scripts/lint", root / "src/base/embedded.cpp"]
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
        return done.returncode, done.stdout

    first, second = copy_of_base(tmp_path / "first"), copy_of_base(tmp_path / "else where" / "second")
    for root, counts in [(first, "1 to check, 0 unchanged"), (second, "0 to check, 1 unchanged")]:
        status, output = lint(root)
        assert status == 0 and counts in output, output

    with (second / "include/eaves/base/embedded.h").open("a") as header:
        header.write("inline int* nothing() { return 0; }\n")
    # In the unit, the file before it supplies the include.
    (second / "src/base/leaning.cpp").write_text("std::string_view leaning() { return {}; }\n")
    for _ in range(2):
        status, output = lint(second)
        assert status == 1 and "embedded.h" in output and "modernize-use-nullptr" in output, output
        assert "src/base/leaning.cpp, taken alone, failed" in output, output

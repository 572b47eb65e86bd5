"""Remakes docs/images/trajectory.svg from a real sweep on this machine. Run it while the machine is quiet.

.venv/bin/python bench/trajectory_plot.py
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import EAVES, ROOT
from playwright.sync_api import sync_playwright

IMAGE = ROOT / "docs/images/trajectory.svg"


def save_chart(report: Path, image: Path, position: int) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 900}, color_scheme="light")
        page.goto(report.as_uri())
        with page.expect_download() as download:
            page.locator("figure .save").nth(position).click()
        download.value.save_as(image)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        axes = ["--threads", "1", "--param", "batch=4,16,64,256,1024"]
        job = [sys.executable, "examples/mlp.py", "--device", "cpu", "--batch", "{batch}"]
        subprocess.run([EAVES, "sweep", *axes, "-o", folder, "--", *job], cwd=ROOT, check=True)
        save_chart(Path(folder, "report.html"), IMAGE, 0)
    print(f"wrote {IMAGE.relative_to(ROOT)}")


if __name__ == "__main__":
    main()

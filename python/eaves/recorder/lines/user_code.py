"""Telling the user's own code from libraries, and naming its files."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FrameType

# By name, since they may be installed from a checkout. The modules that Inductor generates are named under torch.
_NEVER_THE_USERS = ("torch", "triton", "eaves", "_eaves_recorder")
_INSTALLED_PACKAGE = re.compile(r".*/(?:site|dist)-packages/[^/]+")
_TYPED_IN = ("<stdin>", "<ipython-input", "<python-input")

_working_folder = ""
with contextlib.suppress(OSError):
    _working_folder = os.getcwd()  # Read early, since some jobs move into their output folder.


def _inside(path: str, folder: str) -> bool:
    return bool(folder) and path.startswith(folder.rstrip("/") + "/")


def shown(filename: str) -> str:
    if filename.startswith("<"):
        return filename
    path = os.path.normpath(os.path.join(_working_folder, filename))
    for folder, prefix in ((_working_folder, ""), (os.path.expanduser("~"), "~/")):
        for file, base in ((path, folder), (os.path.realpath(path), folder and os.path.realpath(folder))):
            if _inside(file, base):
                return prefix + os.path.relpath(file, base)
    return path


def job_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """From `frame` out to the main script. Whatever runs that script is a launcher."""
    while frame is not None:
        yield frame
        code = frame.f_code
        if code.co_name == "<module>" and code.co_filename != "<string>" and _module(frame) == "__main__":
            return
        frame = frame.f_back


def is_rewritten(code: CodeType) -> bool:
    """torch.compile's version of a function keeps the file's name, but runs a whole graph on one of its lines."""
    return any(name.startswith(("__compiled_fn", "__resume_at")) for name in code.co_names)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


class UserCode:
    """If all of the job is installed, the user's package is the outermost one on the stack of `frame`."""

    def __init__(self, frame: FrameType) -> None:
        self._standard_library = os.path.dirname(os.__file__)
        self._scripts = (sysconfig.get_path("scripts"), os.path.expanduser("~/.local/bin"))
        self._package: str | None = None
        stack = list(job_frames(frame))
        if not any(map(self.holds, stack)):
            for outer in stack:
                installed = _INSTALLED_PACKAGE.match(outer.f_code.co_filename)
                if installed and _module(outer).partition(".")[0] not in _NEVER_THE_USERS:
                    self._package = installed[0]

    def holds(self, frame: FrameType) -> bool:
        return _module(frame).partition(".")[0] not in _NEVER_THE_USERS and self._holds(frame.f_code.co_filename)

    def holds_file(self, filename: str) -> bool:
        packages = (getattr(sys.modules.get(name), "__file__", None) for name in _NEVER_THE_USERS)
        return self._holds(filename) and not any(_inside(filename, os.path.dirname(each)) for each in packages if each)

    def _holds(self, filename: str) -> bool:
        if filename.startswith("<"):
            return filename.startswith(_TYPED_IN) or (filename == "<string>" and sys.argv[:1] == ["-c"])
        if installed := _INSTALLED_PACKAGE.match(filename):
            return installed[0] == self._package
        # The commands that pip installs have no suffix.
        is_command = os.path.dirname(filename) in self._scripts and not filename.endswith(".py")
        return not is_command and not _inside(filename, self._standard_library)

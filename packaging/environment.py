"""Sets up a virtual environment that runs this checkout, on the CPU's runtime or on CUDA's."""

import argparse
import re
import sys
import venv
from collections.abc import Iterable
from pathlib import Path

from project import PROJECT, ROOT, run


def requirements(extras: Iterable[str], *, cuda: bool) -> list[str]:
    wanted: list[str] = list(PROJECT["dependencies"])
    for extra in extras:
        wanted += PROJECT["optional-dependencies"][extra]
    if not cuda:
        return wanted
    # The two runtimes write the same folder, and an extra cannot take a dependency away.
    gpu = "onnxruntime-gpu[cuda,cudnn]"
    # cuBLAS comes with cuDNN.
    return [re.sub(r"^onnxruntime(?![\w-])", gpu, each) for each in wanted]


def set_up(folder: Path, wanted: Iterable[str]) -> Path:
    """Returns its Python."""
    if not folder.exists():
        venv.create(folder, with_pip=True, symlinks=sys.platform != "win32")
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    run(python, "-m", "pip", "install", *wanted)
    run(python, "-m", "pip", "install", "--no-deps", "--editable", ROOT)
    return python


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Sets up the environment of `make cuda`.")
    parser.add_argument("folder", type=Path)
    set_up(parser.parse_args().folder, requirements(["dev"], cuda=True))

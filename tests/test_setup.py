"""scripts/setup on other systems, with stand-ins for their programs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("system", "machine", "version", "gpu", "expected"),
    [
        ("Linux", "x86_64", "", False, "torch==2.13.0+cpu\n"),
        ("Linux", "x86_64", "", True, "torch==2.13.0\n"),
        ("Darwin", "arm64", "13.6", False, "torch==2.11.*\n"),
        ("Darwin", "arm64", "15.1", False, "torch==2.13.0\n"),
        ("Darwin", "x86_64", "15.1", False, "Intel Macs are not supported"),
        ("MINGW64_NT", "x86_64", "", False, "torch==2.13.0\n"),
    ],
)
def test_which_torch_is_installed(tmp_path, system, machine, version, gpu, expected):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    programs = "Scripts" if system.startswith("MINGW") else "bin"
    for name, body in {
        "tools/uname": f"[ $1 = -s ] && echo {system} || echo {machine}",
        "tools/sw_vers": f"echo {version}",
        "tools/nvidia-smi": f"exit {int(not gpu)}",
        f".venv/{programs}/pip": '[ $1 != show ] && echo "$@" >> calls',
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "calls").touch()
    environment = os.environ | {"PATH": f"{tmp_path / 'tools'}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        [tmp_path / "scripts" / "setup"], env=environment, capture_output=True, text=True
    )
    assert expected in done.stderr + (tmp_path / "calls").read_text()

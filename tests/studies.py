"""Checks on stored runs that several tests share."""

import subprocess
import sys
import time

import tiny
from references import total_variation

QUICK = ["--no-figures", "--projection", "none", "--precision", "fp32"]


def assert_same_results(first, second):
    assert [each.id for each in first] == [each.id for each in second]
    for one, other in zip(first, second, strict=True):
        assert one.answer.text == other.answer.text
        assert total_variation(one.importance, other.importance).max() < 1e-3


def content(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def shard_times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("shards/*.safetensors")}


def start_study(folder, *arguments):
    command = [sys.executable, "-m", "layerscope", "study", tiny.SAMPLE, "--out", folder]
    command += [*QUICK, *arguments]
    return subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def wait_for_shards(process, folder, count):
    deadline = time.monotonic() + 300
    while len(shard_times(folder)) < count:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)

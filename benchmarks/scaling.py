"""What ten times the photos or the prompts cost, as whole commands on mini: python -m benchmarks.scaling"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image


def learn(folder, count):
    photos = folder / "photos"
    photos.mkdir()
    for index in range(count):
        Image.effect_mandelbrot((2000, 1500), (-2, -1, 1, 1), 10 + index).save(photos / f"{index}.jpg")
    return ["learn", photos, "--name", "toy", "--like", "thing", "--steps", "1", "--no-previews"]


def generate(folder, count):
    prompts = folder / "prompts.txt"
    prompts.write_text("".join(f"a cat {index}\n" for index in range(count)))
    return ["generate", "--prompts", prompts, "--steps", "1"]


def cost(make_arguments, count):
    """The command's CPU seconds and peak MiB. Linux counts in KiB."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = make_arguments(Path(scratch), count)
        command = [sys.executable, "-m", "stratype", *arguments, "--model", "mini", "--device", "cpu"]
        process = subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    for make_arguments in (learn, generate):
        for count in (2, 20, 200):
            seconds, memory = cost(make_arguments, count)
            print(f"{make_arguments.__name__} with {count}: {seconds:.1f} s, {memory:.0f} MiB", flush=True)

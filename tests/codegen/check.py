"""Compiles every OpenCL kernel for one GPU, and checks the code against the chip."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compilers import CompileError, Figures, MissingCompiler, compiler_for

ROOT = Path(__file__).resolve().parents[2]
SKIPPED = 77
STRAY_BYTES = 32  # Intel's compiler leaves a small struct in memory now and then.
WITHOUT_MATRIX_UNIT = {"tgllp"}
MATRIX_FILES = {"matrix.cl", "matrix_gather.cl", "matrix_narrow.cl"}


@dataclass(frozen=True)
class Chip:
    local_bytes: int
    threads: int


@dataclass(frozen=True)
class Kernel:
    name: str
    file: str
    options: str


def write_kernels(writer: str, target: str, folder: Path) -> tuple[Chip, list[Kernel]]:
    listing = subprocess.check_output([writer, target, str(folder)], text=True)
    limits, *kernels = (line.split("\t") for line in listing.splitlines())
    return Chip(*map(int, limits)), [Kernel(*fields) for fields in kernels]


def missing_files(target: str, kernels: list[Kernel]) -> set[str]:
    unused = {"cpu.cl", *MATRIX_FILES} if target in WITHOUT_MATRIX_UNIT else {"cpu.cl"}
    paths = (path for path in ROOT.glob("kernels/**/*.cl") if path.name not in unused)
    return {path.relative_to(ROOT).as_posix() for path in paths} - {k.file for k in kernels}


def faults_of(kernel: Kernel, figures: Figures, chip: Chip, target: str) -> Iterator[str]:
    if Path(kernel.file).name in MATRIX_FILES and figures.matrix_instructions == 0:
        yield "it has no matrix instruction"
    # NVIDIA's tiles were chosen by their measured speed, and some win with a small spill.
    if figures.spilled_bytes > 0 and not target.startswith("sm_"):
        yield f"it spills {figures.spilled_bytes} bytes"
    if figures.private_bytes > STRAY_BYTES:
        yield f"it keeps {figures.private_bytes} bytes of arrays in memory"
    if figures.local_bytes > chip.local_bytes:
        yield f"it needs {figures.local_bytes} bytes of local memory, of {chip.local_bytes}"
    if figures.threads > chip.threads:
        yield f"it needs {figures.threads} work-items, of {chip.threads}"


def check(writer: str, target: str, only: str, folder: Path) -> list[str]:
    compiler = compiler_for(target)
    chip, kernels = write_kernels(writer, target, folder)
    faults = [f"{file}: write_kernels.c leaves it out" for file in missing_files(target, kernels)]
    chosen = [kernel for kernel in kernels if only in kernel.name]
    if not chosen:
        faults.append(f"no kernel's name contains '{only}'")
    print(f"{target:46} matrix registers spilled private   local threads seconds")
    for kernel in chosen:
        started = os.times().children_user
        try:
            with tempfile.TemporaryDirectory(dir=folder) as output:
                made = compiler.compile(folder / f"{kernel.name}.cl", kernel.options, Path(output))
        except CompileError as error:
            faults.append(f"{kernel.name}: {error}")
            continue
        print(
            f"{kernel.name:46} {made.matrix_instructions:6} {made.registers:9}"
            f" {made.spilled_bytes:7} {made.private_bytes:7} {made.local_bytes:7} {made.threads:7}"
            f" {os.times().children_user - started:7.1f}",
            flush=True,
        )
        faults += [f"{kernel.name}: {fault}" for fault in faults_of(kernel, made, chip, target)]
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("writer", help="the path of write_kernels")
    parser.add_argument("target", help="such as gfx942 or dg2")
    parser.add_argument("only", nargs="?", default="", help="part of the kernels' names")
    arguments = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            faults = check(arguments.writer, arguments.target, arguments.only, Path(folder))
    except MissingCompiler as reason:
        # NVIDIA's compiler comes only with its driver.
        required = "BLKSP_REQUIRE_TOOLS" in os.environ and not arguments.target.startswith("sm_")
        print(f"{'Failed' if required else 'Skipped'}: {reason}")
        return 1 if required else SKIPPED
    for fault in faults:
        print(f"FAILED {fault}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

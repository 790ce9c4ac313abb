"""The vendors' OpenCL compilers, run offline, and what each says about the code that it made."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path


class MissingCompiler(Exception):
    """The machine cannot compile for a target."""


class CompileError(Exception):
    """A source did not become valid code."""


@dataclass(frozen=True)
class Figures:
    matrix_instructions: int
    registers: int  # Words of a lane. Intel's compiler gives only what it may use.
    spilled_bytes: int
    private_bytes: int  # Of arrays that a lane keeps in memory.
    local_bytes: int
    threads: int  # The most that a group may have, or 0 if the kernel leaves that open.


def run(command: list[str], folder: Path, **environment: str) -> str:
    result = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode != 0 or "INVALID opcode" in result.stdout:
        raise CompileError(result.stdout[:2000] or f"status {result.returncode}")
    return result.stdout


def number(label: str, text: str, *, optional: bool = False) -> int:
    match = re.search(re.escape(label) + r"[\s:=]*(\d+)", text)
    if match is None and not optional:
        raise CompileError(f"the compiler's output has no '{label}'")
    return int(match[1]) if match else 0


class Clang:
    """Without ROCm's device libraries, built-ins stay calls and the figures mean nothing."""

    def __init__(self, target: str) -> None:
        program = shutil.which(os.environ.get("BLKSP_AMD_CLANG", "clang-19"))
        if program is None:
            raise MissingCompiler("there is no clang-19, and BLKSP_AMD_CLANG names no other")
        libraries = Path(os.environ.get("BLKSP_ROCM_BITCODE", "/opt/rocm/amdgcn/bitcode"))
        if not (libraries / f"oclc_isa_version_{target.removeprefix('gfx')}.bc").exists():
            raise MissingCompiler(f"{libraries} (BLKSP_ROCM_BITCODE) has no library for {target}")
        self.command = [program, "-x", "cl", "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}"]
        self.command += [f"--rocm-device-lib-path={libraries.resolve()}", "-O3", "-S"]
        self.command += ["-D__OPENCL_VERSION__=200"]  # The driver defines it, not the compiler.

    def compile(self, source: Path, options: str, folder: Path) -> Figures:
        run([*self.command, *options.split(), str(source), "-o", "kernel.s"], folder)
        code = (folder / "kernel.s").read_text()
        spilled = 4 * number(".vgpr_spill_count", code)
        scratch = number(".private_segment_fixed_size", code)
        return Figures(
            matrix_instructions=len(re.findall(r"^\s*v_(?:mfma|wmma)_", code, re.MULTILINE)),
            registers=number(".vgpr_count", code),
            spilled_bytes=spilled,
            private_bytes=max(0, scratch - spilled),
            local_bytes=number(".group_segment_fixed_size", code),
            threads=number(".max_flat_workgroup_size", code),
        )


class Ocloc:
    """It builds code that the chip cannot run without complaint, so only its dump counts."""

    def __init__(self, target: str) -> None:
        program = shutil.which("ocloc")
        if program is None:
            raise MissingCompiler("there is no ocloc")
        self.command = [program, "compile", "-device", target]

    def compile(self, source: Path, options: str, folder: Path) -> Figures:
        # Release 22.43 declares the built-ins only if it is told to.
        options += " -Dcl_intel_subgroup_matrix_multiply_accumulate"
        command = [*self.command, "-file", str(source), "-options", options]
        run(command, folder, IGC_ShaderDumpEnable="1", IGC_DumpToCustomDir=str(folder))
        listings, notes = sorted(folder.glob("*.asm")), sorted(folder.glob("*.cos"))
        if not listings or not notes:
            raise CompileError("ocloc dumped no code")
        # It may try several widths, or try again after a spill. The notes are of the one it kept.
        code, kept = notes[-1].with_suffix(".asm").read_text(), notes[-1].read_text()
        return Figures(
            matrix_instructions=len(re.findall(r"\bdpas\.", code)),
            registers=number("numGRF", code),
            spilled_bytes=number("//.spill size", code, optional=True),
            private_bytes=number("PerThreadPrivateMemorySize", kept, optional=True),
            local_bytes=number("TotalInlineLocalMemorySize", kept, optional=True),
            threads=number("RequiredWorkGroupSizeX", kept),
        )


class NvidiaDriver:
    """The driver's own OpenCL front end, which needs no GPU, and optimises less than NVRTC."""

    def __init__(self, target: str) -> None:
        name = os.environ.get("BLKSP_NVIDIA_COMPILER", "libnvidia-nvvm.so.4")
        try:
            self.front_end = ctypes.CDLL(name).NvCliCompileProgram
        except (OSError, AttributeError) as error:
            raise MissingCompiler(f"{name} (BLKSP_NVIDIA_COMPILER) is unusable: {error}") from None
        if shutil.which("ptxas") is None:
            raise MissingCompiler("there is no ptxas")
        self.target = target

    def translate(self, source: bytes, options: str) -> str:
        options = options.replace("-cl-std=", "-cl-nv-cstd=")
        log, ptx = ctypes.c_char_p(), ctypes.c_char_p()
        status = self.front_end(
            ctypes.byref(ctypes.c_char_p(source)),
            1,
            ctypes.byref(ctypes.c_size_t(len(source))),
            f"-nv-m64 -cl-nv-arch {self.target} {options}".encode(),
            ctypes.byref(log),
            ctypes.byref(ptx),
        )
        if status != 0 or ptx.value is None:
            raise CompileError((log.value or b"").decode()[:2000] or f"status {status}")
        return ptx.value.decode()

    def compile(self, source: Path, options: str, folder: Path) -> Figures:
        code = self.translate(source.read_bytes(), options)
        (folder / "kernel.ptx").write_text(code)
        # Like the driver, only the chip's own target allows more than 48 KB of static arrays.
        report = run(["ptxas", "--verbose", f"--gpu-name={self.target}a", "kernel.ptx"], folder)

        def figure(label: str) -> int:
            return max(map(int, re.findall(rf"(\d+) {label}", report)), default=0)

        return Figures(
            matrix_instructions=code.count("mma.sync"),
            registers=number("Used", report),
            spilled_bytes=figure("bytes spill stores"),
            private_bytes=sum(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", code))),
            local_bytes=figure("bytes smem"),
            threads=number(".reqntid", code, optional=True),
        )


def compiler_for(target: str) -> Clang | Ocloc | NvidiaDriver:
    if target.startswith("sm_"):
        return NvidiaDriver(target)
    return Clang(target) if target.startswith("gfx") else Ocloc(target)

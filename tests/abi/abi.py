"""Checks that the libraries export the API alone, and that every line of abi.txt still holds."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

RECORD = Path(__file__).resolve().with_name("abi.txt")
INCLUDE = RECORD.parents[2] / "include"
HEADERS = sorted(INCLUDE.glob("blksp/*.h"))
PREFACE = "# What built programs rely on, on 64-bit Linux. The target update-abi writes this file."
NAME_AND_EXTENT = r"(\w+)(\[\w*\])?$"


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def say(form: str, *values: str) -> str:
    """A C statement that prints a line, with a whole number for each {}."""
    numbers = "".join(f", (long long)({value})" for value in values)
    return f'printf("{form.replace("{}", "%lld")}\\n"{numbers});'


def describe_fields(struct: str, body: str, path: str = "") -> Iterator[str]:
    for inner, declaration in re.findall(r" ?(?:struct \{(.*?)\})?([^;{}]+);", body):
        first, *others = declaration.strip().split(", ")
        kind = re.sub(r" ?\*?" + NAME_AND_EXTENT, "", first) or "struct"
        for declarator in [first.split()[-1], *others]:
            field = path + re.findall(NAME_AND_EXTENT, declarator)[0][0]
            yield say(
                f"field {struct}.{field}: {kind}{' *' * ('*' in declarator)}, {{}} bytes at {{}}",
                f"sizeof((({struct} *)0)->{field})",
                f"offsetof({struct}, {field})",
            )
            yield from describe_fields(struct, inner, field + "[0]" * ("[" in declarator) + ".")


def describe_types(code: str) -> Iterator[str]:
    for struct, body in re.findall(r"typedef struct (\w+) \{ (.*?) \} \1;", code):
        yield say(f"struct {struct}: {{}} bytes", f"sizeof({struct})")
        callback = r"(\w+) \(\*(\w+)\)\((.*?)\)"
        for result, name, parameters in re.findall(callback, body):
            yield say(f"callback {struct}.{name}: {signature(result, parameters)}")
        yield from describe_fields(struct, re.sub(callback, r"function *\2", body))
    for body in re.findall(r"enum \w* ?\{(.*?)\}", code):
        for name in re.findall(r"\bBLKSP_\w+", body):
            yield say(f"constant {name}: {{}}", name)


def signature(result: str, parameters: str) -> str:
    types = [re.sub(r" ?(?<=[ *])" + NAME_AND_EXTENT, r"\2", p) for p in parameters.split(", ")]
    return f"{result.strip()} ({', '.join(type_.strip() for type_ in types)})"


def describe_headers(compiler: str) -> set[str]:
    text = re.sub(r"//.*", "", "".join(header.read_text() for header in HEADERS))
    code = " ".join(re.sub(r"(?m)^#.*", "", text).split()).replace("( ", "(")
    statements = [
        say(f"function {name}: {signature(result, parameters)}")
        for result, name, parameters in re.findall(r"BLKSP_API (.*?)(\w+)\((.*?)\);", code)
    ]
    statements += describe_types(code)
    for name in re.findall(r"#define (BLKSP_MAX_\w+)", text):
        statements.append(say(f"constant {name}: {{}}", name))
    includes = [f'#include "{header}"' for header in [*HEADERS, "stdio.h"]]
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "describe.c"), Path(folder, "describe")
        source.write_text("\n".join([*includes, "int main(void) {", *statements, "}"]))
        output_of(compiler, "-I", INCLUDE, source, "-o", program)
        return set(output_of(program).splitlines())


def export_faults(nm: str, library: Path, declared: set[str]) -> Iterator[str]:
    scope = "--extern-only" if library.suffix == ".a" else "--dynamic"
    listing = output_of(nm, scope, "--defined-only", library)
    exported = set(re.findall(r"(?m)^\w+ \w (\S+)$", listing))
    for name in sorted(exported):
        if name not in declared or not name.startswith("blksp_"):
            yield f"{library.name} exports {name}, which is no part of the API"
    for name in sorted(declared - exported):
        yield f"{library.name} lacks {name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="+", type=Path)
    parser.add_argument("--cc", default="cc")
    parser.add_argument("--nm", default="nm")
    parser.add_argument("--update", action="store_true", help="write abi.txt anew")
    arguments = parser.parse_args()

    present = describe_headers(arguments.cc)
    if arguments.update:
        RECORD.write_text("\n".join([PREFACE, *sorted(present), ""]))
    recorded = set(RECORD.read_text().splitlines()) - {PREFACE}
    faults = [f"removed or changed: {line}" for line in sorted(recorded - present)]
    declared = set(re.findall(r"(?m)^function (\w+)", "\n".join(present)))
    for library in arguments.libraries:
        faults += export_faults(arguments.nm, library, declared)
    for line in [*(f"new: {line}" for line in sorted(present - recorded)), *faults]:
        print(line)
    print(f"{len(recorded)} recorded lines, {len(faults)} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

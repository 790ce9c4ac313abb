"""Times blksp beside the other libraries that are installed, and draws the results."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path


def seconds(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and a million")
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench.compare", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("run", help="check and time workloads").add_argument
    add("workloads", nargs="*", help="names or shell patterns; by default all")
    add("--peers", type=lambda text: text.split(","), metavar="A,B", help="blksp always runs")
    add("--list", action="store_true", help="print the workloads and their peers")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu implies --small")
    add("--small", action="store_true", help="small sizes and one call, to check the results")
    add("--limit", type=seconds, default=600, help="seconds for each peer, with its compilation")
    add("-o", "--output", type=Path, help="a new file, for JSON lines")
    add = commands.add_parser("chart", help="draw the main jobs").add_argument
    add("files", nargs="+", type=Path, help="JSON lines of run, and of blksp-bench for meshes")
    add("-o", "--output", type=Path, required=True, help="a new SVG file")
    return parser


def perform(options: argparse.Namespace) -> bool:
    # Imported here, since the chart needs no PyTorch.
    if options.command == "chart":
        from .chart import chart

        chart(options.files, options.output)
        return True
    from . import run

    setup = run.make_setup(options.device, options.small)
    chosen = run.choose(setup, options.workloads, options.peers)
    if options.list:
        print("\n".join(f"{name}: {', '.join(peers)}" for name, peers in chosen.items()))
        return True
    return run.run(setup, chosen, options.output, options.limit)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    try:
        return 0 if perform(options) else 1
    except (ImportError, OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    sys.exit(main())

"""`qjit-opt FILE -p STAGE,...` runs stages of the pipeline on an MLIR file."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from qjit_passes.ir.text import parse_module, print_module
from qjit_passes.pipeline import PASSES, STAGES
from qjit_passes.targets.llvm import emit
from qjit_runtime import llvm
from qjit_runtime.errors import CompileError


def _stages(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    for position, name in enumerate(names):
        if name not in STAGES[1:]:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(STAGES[1:])}")
        if name not in PASSES and names[position + 1 :] not in ([], ["llvm-opt"]):
            raise argparse.ArgumentTypeError(f"no MLIR stage can follow '{name}'")
    return names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("qjit-opt", description="Runs stages of qjit on an MLIR file.")
    parser.add_argument("file", nargs="?", default="-", help="by default, standard input")
    stages = f"comma-separated, from: {', '.join(STAGES[1:])}"
    parser.add_argument("-p", "--passes", type=_stages, default=[], metavar="STAGES", help=stages)
    parser.add_argument("-o", "--output", help="by default, standard output")
    parser.add_argument("--generic", action="store_true", help="print MLIR's generic form")
    parser.add_argument("--locations", action="store_true", help="print source locations")
    return parser


def _run(text: str, name: str, options: argparse.Namespace) -> str:
    stage = "parse"
    try:
        if options.passes == ["llvm-opt"] and name.endswith(".ll"):
            return llvm.optimise(text)
        module = parse_module(text, name)
        for stage in options.passes:
            if stage not in PASSES:
                text = emit(module).text
                return llvm.optimise(text) if "llvm-opt" in options.passes else text
            PASSES[stage](module)
        return print_module(module, generic=options.generic, locations=options.locations)
    except CompileError as error:
        raise CompileError(error if name in str(error) else f"{name}: {error}") from None
    except Exception as error:  # passes rely on the stages before them, and a file may skip those
        raise CompileError(f"{name}: '{stage}' cannot handle this IR ({error!r:.200})") from None


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    name = "<stdin>" if options.file == "-" else options.file
    try:
        text = sys.stdin.read() if options.file == "-" else Path(name).read_text("utf-8-sig")
        result = _run(text, name, options)
        if options.output:
            Path(options.output).write_text(result, "utf-8")
        else:
            sys.stdout.write(result)
    except UnicodeDecodeError as error:
        print(f"qjit-opt: {name}: byte {error.start} is not UTF-8 text", file=sys.stderr)
    except (CompileError, OSError) as error:
        print(f"qjit-opt: {error}", file=sys.stderr)
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())

"""The folder into which `keep_intermediate` writes the stages of one compilation."""

import itertools
import re
from pathlib import Path

from qjit.options import MLIR_STAGES
from qjit_frontend.tracing.source import refusal
from qjit_passes.pipeline import STAGES

_LONGEST_NAME = 48  # characters, of up to four bytes each


def create(name: str) -> Path:
    """A new folder in the working directory, named after a function."""
    stem = "_".join(re.findall(r"\w+", name))[:_LONGEST_NAME] or "function"
    for count in itertools.count():
        try:
            folder = Path.cwd() / (f"{stem}_{count}" if count else stem)
            folder.mkdir()
        except FileExistsError:
            continue
        except OSError as error:
            raise refusal(f"keep_intermediate cannot make its folder: {error}") from None
        break
    return folder


def file_of(folder: Path, stage: str) -> Path:
    return folder / f"{STAGES.index(stage):02}_{stage}.{'mlir' if stage in MLIR_STAGES else 'll'}"


def write(file: Path, text: str) -> None:
    try:
        file.write_text(text, "utf-8", "backslashreplace")
    except OSError as error:
        raise refusal(f"keep_intermediate cannot write its files: {error}") from None

"""Checks that includes between the folders of src/ go one way, that only base/os touches files, and
that only device names CUDA.

Usage: layers.py SRC
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder may include besides itself. A folder may name only those above it.
MAY_INCLUDE = {
    "base": set(),
    "source": {"base"},
    "pickle": {"base"},
    "device": {"base"},
    "piece": {"base", "source"},
    "catalog": {"base", "source", "piece"},
    "format": {"base", "source", "piece", "pickle", "catalog"},
    "plan": {"base", "source", "piece", "catalog"},
    "transfer": {"base", "source", "piece", "device", "catalog", "plan"},
    "model": {"base", "source", "piece", "device", "catalog", "plan", "transfer"},
    "background": {"base", "source", "piece", "catalog", "format", "plan", "transfer", "model"},
    "cursor": {"base", "source", "piece", "catalog", "format", "plan", "transfer"},
    "check": {"base", "source", "piece", "pickle", "catalog", "format", "plan"},
    "write": {"base", "source", "piece", "pickle", "device", "catalog", "format", "plan", "transfer", "model", "check"}
    | {"cursor"},
    "remap": {"base", "source", "piece", "pickle", "catalog", "format", "plan", "check", "write"},
    "api": {
        "base",
        "source",
        "piece",
        "device",
        "catalog",
        "format",
        "plan",
        "transfer",
        "model",
        "write",
        "remap",
        "check",
    }
    | {"background", "cursor"},
    "remote": set(),
    "cli": set(),
    "python": set(),
}

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]')
CUDA_HEADER = re.compile(r"(cuda|cublas|nvml|driver_types|builtin_types)\w*\.h")

# The program and libmaploc-remote may touch files themselves, since they see nothing but the public headers.
MAY_TOUCH_FILES = ("base/os/", "remote/", "cli/")
FILE_HEADER = re.compile(r"#\s*include\s*<(dirent|fcntl|glob|sys/stat|sys/uio)\.h>")
FILE_CALL = re.compile(
    r"(?<![\w.>])(f?open|openat|opendir|creat|close|dup2?|p?readv?2?|p?writev?|lseek|[fl]?stat|statx|access"
    r"|fsync|ftruncate|rename|unlink|mkdir|readlink|realpath|getcwd|fcntl|ioctl)\("
)
COMMENT_OR_TEXT = re.compile(r"""/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL)


def file_calls(src, file):
    name = file.relative_to(src)
    if name.as_posix().startswith(MAY_TOUCH_FILES):
        return
    code = COMMENT_OR_TEXT.sub(lambda found: "\n" * found[0].count("\n"), file.read_text(encoding="utf-8"))
    for number, line in enumerate(code.splitlines(), 1):
        if match := FILE_HEADER.search(line) or FILE_CALL.search(line):
            yield f"{name}:{number}: only base/os may use {match[1]}"


# Comments, messages and PyTorch's tags are text, and may say "cuda". Identifiers may not.
TEXT = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#\s*include\s*<[^>\n]*>""", re.S)
CUDA_NAME = re.compile(r"\w*cuda\w*", re.I)

# Where the public API's own names may stand. Elsewhere use ml_is_gpu, ml_gpu and the device table.
PUBLIC_NAME = re.compile(r"maploc_cuda\w*|MAPLOC_DEVICE_CUDA|cuda_stream")
MAY_USE_PUBLIC_NAMES = (
    "base/device_name.",  # spells PyTorch's tags, and defines ml_is_gpu and ml_gpu
    "api/machine.c",  # defines the public functions that count GPUs
    "transfer/callers_stream.c",  # reads options->cuda_stream
)


def cuda_faults(name: Path, text: str) -> Iterator[str]:
    own = name.parts[0]
    if own == "device":
        return
    # A client such as the program sees only the public headers, so it has no other names.
    is_client = own != "base" and not MAY_INCLUDE[own]
    is_exempt = is_client or name.as_posix().startswith(MAY_USE_PUBLIC_NAMES)
    code = TEXT.sub(lambda found: " " + "\n" * found.group().count("\n"), text)
    for number, line in enumerate(code.split("\n"), 1):
        for word in CUDA_NAME.findall(line):
            if not (is_exempt and PUBLIC_NAME.fullmatch(word)):
                yield f"{name}:{number}: only device may name {word}; use ml_is_gpu, ml_gpu or the device table"


def folder_of(src, file, quote, header):
    """The folder of src/ in which the compiler finds the header; None if it is not ours."""
    for start in ([file.parent] if quote == '"' else []) + [src]:
        if (start / header).is_file():
            return Path(os.path.relpath(start / header, src)).parts[0]
    return None


def faults_of_file(src, file):
    name = file.relative_to(src)
    own = name.parts[0]
    if own not in MAY_INCLUDE:
        yield f"{name}: {own} is no known layer"
        return
    text = file.read_text(encoding="utf-8")
    yield from cuda_faults(name, text)
    for number, line in enumerate(text.splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        quote, header = match.groups()
        other = folder_of(src, file, quote, header)
        if other is None:
            if own != "device" and CUDA_HEADER.fullmatch(Path(header).name):
                yield f"{name}:{number}: only device may include {header}"
        elif other != own and other not in MAY_INCLUDE[own]:
            yield f"{name}:{number}: {own} may not include {header}"


def faults(src):
    files = sorted(src.rglob("*.[ch]"))
    if not files:
        return [f"{src}: no sources"]
    return [fault for file in files for fault in (*faults_of_file(src, file), *file_calls(src, file))]


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)

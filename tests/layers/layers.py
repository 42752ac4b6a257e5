"""Checks that includes between the folders of src/ go one way, and that only base/os touches files.

Usage: layers.py SRC
"""

import os
import re
import sys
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
    "check": {"base", "source", "piece", "pickle", "catalog", "format", "plan"},
    "remap": {"base", "source", "piece", "pickle", "catalog", "format", "plan", "check"},
    "api": {"base", "source", "piece", "device", "catalog", "format", "plan", "transfer", "model", "remap", "check"},
    "cli": set(),
}

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]')
CUDA_HEADER = re.compile(r"(cuda|cublas|nvml|driver_types|builtin_types)\w*\.h")

# The program may touch files itself, since it sees nothing but the public header.
MAY_TOUCH_FILES = ("base/os/", "cli/")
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
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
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

"""Opening a path, a URL or a file object."""

import io
import os
import threading
from typing import Any, Protocol, TypeAlias

from . import _core


class Readable(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
FileLike: TypeAlias = Path | Readable


class _Reader:
    """Reads by position from a file object, whose checkpoint begins at `start`."""

    def __init__(self, file: Any, start: int, lock: threading.Lock) -> None:
        self.file = file
        self.start = start
        self.lock = lock

    def __call__(self, buffer: memoryview, offset: int) -> int:
        # Releasing the view keeps a traceback from holding on to the library's memory.
        with buffer, self.lock:
            self.file.seek(self.start + offset)
            try:
                return int(self.file.readinto(buffer))
            except (AttributeError, NotImplementedError, io.UnsupportedOperation):
                data = self.file.read(len(buffer))
                buffer[: len(data)] = data
                return len(data)


def _position(file: Any) -> int | None:
    """None for a stream that cannot seek."""
    try:
        file.seek(position := int(file.tell()))
        return position if getattr(file, "seekable", lambda: True)() else None
    except (AttributeError, OSError):
        return None


def _is_plain_file(file: Any) -> bool:
    """Whether its descriptor has the same bytes, which that of a gzip file has not."""
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    return type(raw) is io.FileIO and raw.readable()


class Source:
    """An open checkpoint. Its files close with the last reference to `handle`."""

    def __init__(self, f: FileLike) -> None:
        self.file: Any = None
        self.start: int | None = None
        self.is_read_by_python = False
        self.lock = threading.Lock()  # over the file's position, which all loads of an index share
        if isinstance(f, str | bytes | os.PathLike):
            self.handle = _core.open_path(os.fsencode(f))
        elif isinstance(f, io.TextIOBase) or not hasattr(f, "read"):
            raise TypeError(f"expected a path, a URL or a file opened in binary mode, not {type(f).__name__}")
        else:
            self.file, self.start = f, _position(f)
            self.handle = self._open_file(self.file, self.start)

    def _open_file(self, file: Any, start: int | None) -> "_core.Handle":
        if start is None:
            return _core.open_bytes(bytes(file.read()), 0)
        if type(file) is io.BytesIO:
            return _core.open_bytes(file.getvalue(), start)  # which copies nothing
        if start == 0 and _is_plain_file(file):
            file.flush()
            return _core.open_descriptor(file.fileno())
        file.seek(0, os.SEEK_END)
        name = getattr(file, "name", None)
        name = name if isinstance(name, str) and name else f"<{type(file).__name__}>"
        self.is_read_by_python = True
        return _core.open_reader(_Reader(file, start, self.lock), max(file.tell() - start, 0), os.fsencode(name))

    def move_past(self, nbytes: int) -> None:
        """Leaves a file object behind the checkpoint, where something else may follow."""
        if self.start is not None:
            with self.lock:
                self.file.seek(self.start + nbytes)

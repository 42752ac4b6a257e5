"""The library's errors as exceptions."""


class Error(RuntimeError):
    """A load that failed. `code` is the library's word for the cause, such as "checksum" or "no_device"."""

    def __init__(self, message: str, code: str = "unsupported") -> None:
        super().__init__(message)
        self.code = code


class ArgumentError(Error, ValueError):
    """A malformed map_location, policy or other argument."""


class LoadWarning(UserWarning):
    """Something was done as asked, but is probably not meant."""


def exception_for(code: str, message: str, system_error: int) -> Exception:
    if code == "io" and system_error:
        return OSError(system_error, message)  # becomes FileNotFoundError and the like
    return (ArgumentError if code == "argument" else Error)(message, code)

"""Every error is a tensorwell.Error, and also the built-in that fits."""


class Error(Exception):
    """The base class of every error that Tensorwell raises.

    The message says what failed, on what, and what to do next. Each error is also an instance of
    the built-in class that fits, such as `ValueError`, `FileNotFoundError`, `PermissionError`,
    `OSError`, `MemoryError` or `RuntimeError`, so you may catch either.
    """

    __module__ = "tensorwell"


class InvalidError(Error, ValueError):
    pass


class RangeError(Error, IndexError):
    pass


class NotFoundError(Error, FileNotFoundError):
    pass


class DeniedError(Error, PermissionError):
    pass


class StorageError(Error, OSError):
    pass


class NoMemoryError(Error, MemoryError):
    pass


class UnavailableError(Error, RuntimeError):
    pass


class MissingPackageError(Error, ImportError):
    pass


# By the values of tw_status.
_CLASSES: dict[int, type[Error]] = {
    1: InvalidError,
    2: NotFoundError,
    3: DeniedError,
    4: StorageError,
    5: NoMemoryError,
    6: StorageError,
    7: StorageError,
    8: StorageError,
    9: UnavailableError,
    10: UnavailableError,
}


def from_status(status: int, message: bytes) -> Error:
    return _CLASSES.get(status, Error)(message.decode(errors="backslashreplace"))

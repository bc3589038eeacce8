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


class MissingFieldError(Error, KeyError):
    __str__ = Exception.__str__


class RangeError(Error, IndexError):
    pass


class NoLengthError(Error, TypeError):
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


def to_status(error: BaseException) -> tuple[int, bytes]:
    """For what a format has raised. Whatever pyarrow cannot make sense of is damage."""
    status = (
        5 if isinstance(error, MemoryError) else 9 if isinstance(error, UnavailableError) else 7
    )
    message = " ".join(str(error).split()) or type(error).__name__
    return status, message.replace("\0", "").encode(errors="backslashreplace")

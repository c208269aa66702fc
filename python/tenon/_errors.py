"""The exceptions. Each message gives the cause and, where there is one, the cure."""


class Error(Exception):
    """The base of all that Tenon raises."""

    code: str = "internal"
    """The C++ API's ErrorCode, such as "no_plan"."""


class ArgumentError(Error, ValueError, TypeError):
    """A wrong option, name, element type or shape."""

    code = "invalid_argument"


class FileError(Error, OSError):
    """A file that cannot be read or written, is damaged, or is of another kind."""

    code = "io"


class UnsupportedError(Error):
    """Something valid that is past what Tenon does."""

    code = "unsupported"


class DeviceError(Error, RuntimeError):
    """No driver, GPU or NVRTC; an engine with no plan for the GPU; or a failure of the driver."""

    code = "device"


class OutOfMemoryError(Error, MemoryError):
    """The GPU or the host is full, or `max_scratch_bytes` is too small."""

    code = "out_of_memory"


class PrecisionError(Error, ArithmeticError):
    """A layer's values left float16's range, in an engine that could not be built again with that layer wider."""

    code = "overflow"


_BY_NUMBER: dict[int, tuple[type[Error], str]] = {
    1: (ArgumentError, "invalid_argument"),
    2: (FileError, "invalid_file"),
    3: (UnsupportedError, "unsupported"),
    4: (FileError, "io"),
    5: (DeviceError, "no_device"),
    6: (DeviceError, "no_compiler"),
    7: (DeviceError, "no_plan"),
    8: (OutOfMemoryError, "out_of_memory"),
    9: (DeviceError, "device"),
    11: (PrecisionError, "overflow"),
}


def from_native(number: int, message: bytes) -> Error:
    kind, code = _BY_NUMBER.get(number, (Error, "internal"))
    error = kind(message.decode(errors="backslashreplace"))
    error.code = code
    return error

"""What differs between NumPy, PyTorch and CuPy. Neither of the last two is imported unless the caller has done so."""

import sys
import warnings
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from ._errors import ArgumentError

# The types that NumPy has only through ml_dtypes, and the integers that stand for them in DLPack.
_STAND_INS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8"}
_FLOAT_BITS = {"float8_e4m3fn": 8, "bfloat16": 16, "float16": 16, "float32": 32, "float64": 64}
_GPU_ALIGNMENT = 16
_DLPACK_HOSTS = (1, 3)


def numpy_dtype(name: str) -> Any:
    if name not in _STAND_INS:
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


def dtype_name(dtype: Any) -> str:
    """NumPy's name for any library's element type."""
    short = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
    if isinstance(dtype, str):
        return short.get(dtype, dtype)
    return str(dtype)[6:] if str(dtype).startswith("torch.") else str(np.dtype(dtype).name)


class NumPy:
    """Host arrays, and the base of the other libraries. The native code calls the first five methods."""

    is_negated: Callable[[Any], bool] | None = None
    """Whether an array's values are the negatives of those in its memory, which DLPack does not tell."""

    def export(self, array: Any) -> Any:
        """Something that nanobind imports: a DLPack capsule or a buffer. None if the array has no such form."""
        return array if array.dtype.isnative and array.dtype.kind in "biuf" else None

    def dtype(self, name: str) -> Any:
        return numpy_dtype(name)

    def adopt(self, stored: Any, name: str) -> Any:
        """A host array of this library, sharing the elements of a NumPy array that holds the bits of that type."""
        return stored.view(numpy_dtype(name)) if name in _STAND_INS else stored

    def stream(self, gpu: int) -> int:
        raise NotImplementedError

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        raise NotImplementedError

    def plain(self, array: Any) -> Any:
        """The same elements, in the library's own base class."""
        if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
            raise ArgumentError("an array has masked elements. Fill them first")
        return np.asarray(array)

    def gpu_of(self, array: Any) -> int | None:
        return None

    def cast(self, array: Any, name: str) -> Any:
        return array.astype(numpy_dtype(name))

    def to_numpy(self, array: Any) -> Any:
        return array

    def dense(self, array: Any, gpu: int | None) -> Any:
        """An array of any library as one of this, dense and aligned, on that GPU or else the host."""
        host = np.require(library_of(array).to_numpy(array), requirements=["C", "A"])
        host = host.astype(host.dtype.newbyteorder("="), copy=False) if not host.dtype.isnative else host
        return host.view(_STAND_INS[host.dtype.name]) if host.dtype.name in _STAND_INS else host


class Torch(NumPy):
    def __init__(self) -> None:
        self.torch: Any = sys.modules["torch"]
        self.is_negated = self.torch.Tensor.is_neg

    def export(self, array: Any) -> Any:
        return self.torch.to_dlpack(array) if array.layout is self.torch.strided and not array.is_meta else None

    def dtype(self, name: str) -> Any:
        return getattr(self.torch, name)

    def adopt(self, stored: Any, name: str) -> Any:
        tensor = self.torch.from_numpy(stored)
        return tensor.view(self.dtype(name)) if name in _STAND_INS else tensor

    def stream(self, gpu: int) -> int:
        return int(self.torch.cuda.current_stream(gpu).cuda_stream)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        return like.new_empty(shape, dtype=dtype)

    def plain(self, array: Any) -> Any:
        if array.is_meta or array.is_nested or array.is_quantized:
            raise ArgumentError("a meta, nested or quantised tensor has no plain elements. Give a dense tensor")
        array = array.detach() if array.layout is self.torch.strided else array.detach().to_dense()
        return array.as_subclass(self.torch.Tensor).resolve_neg()

    def gpu_of(self, array: Any) -> int | None:
        return int(array.device.index) if array.is_cuda else None

    def cast(self, array: Any, name: str) -> Any:
        return array.to(self.dtype(name))

    def to_numpy(self, array: Any) -> Any:
        name = dtype_name(array.dtype)
        return NUMPY.adopt(array.cpu().view(self.dtype(_STAND_INS.get(name, name))).numpy(), name)

    def dense(self, array: Any, gpu: int | None) -> Any:
        if not isinstance(array, self.torch.Tensor):
            array = self.adopt(np.array(NUMPY.dense(array, None)), dtype_name(array.dtype))
        array = array.to("cpu" if gpu is None else f"cuda:{gpu}").contiguous()
        return array.clone() if array.data_ptr() % _GPU_ALIGNMENT else array


class CuPy(NumPy):
    def __init__(self) -> None:
        self.cupy: Any = sys.modules["cupy"]

    def export(self, array: Any) -> Any:
        # The run goes on CuPy's current stream, so there is nothing to wait for.
        try:
            return array.__dlpack__(stream=-1)
        except (BufferError, TypeError):
            return None

    def stream(self, gpu: int) -> int:
        return int(self.cupy.cuda.get_current_stream(gpu).ptr)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        with like.device:
            return self.cupy.empty(shape, dtype)

    def plain(self, array: Any) -> Any:
        return array if type(array) is self.cupy.ndarray else array.view(type=self.cupy.ndarray)

    def gpu_of(self, array: Any) -> int | None:
        return int(array.device.id)

    def to_numpy(self, array: Any) -> Any:
        return array.get()

    def dense(self, array: Any, gpu: int | None) -> Any:
        if not isinstance(array, self.cupy.ndarray) or array.device.id != gpu:
            array = library_of(array).to_numpy(array)
        with self.cupy.cuda.Device(gpu):
            array = self.cupy.asarray(array, order="C")
            return array.copy() if array.data.ptr % _GPU_ALIGNMENT else array


NUMPY = NumPy()
_OTHERS = (("torch", "Tensor", Torch), ("cupy", "ndarray", CuPy))


def library_of_type(kind: type) -> NumPy | None:
    """None for all but the libraries' base classes."""
    for module, name, library in _OTHERS:
        if kind is getattr(sys.modules.get(module), name, None):
            return library()
    return NUMPY if kind is np.ndarray else None


def library_of(value: Any) -> NumPy:
    return next(filter(None, map(library_of_type, type(value).__mro__)), NUMPY)


def as_array(value: Any, what: str) -> Any:
    """A plain array of one of the three libraries."""
    library = library_of(value)
    if library is NUMPY and hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _DLPACK_HOSTS:
        raise ArgumentError(
            f"{what} is a GPU array of {type(value).__module__}. Pass it through torch.from_dlpack or cupy.from_dlpack"
        )
    if library is NUMPY and hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    try:
        array = library.plain(value)
    except (ValueError, TypeError, OverflowError) as error:
        raise ArgumentError(f"{what} is not an array of numbers: {error}") from None
    name = dtype_name(array.dtype)
    if name not in _FLOAT_BITS and not name.startswith(("int", "uint", "bool")):
        is_wrapped = not hasattr(value, "dtype") and array.ndim == 0
        raise ArgumentError(
            f"{what} must be an array of real numbers, not {type(value).__name__ if is_wrapped else name}"
        )
    return array


def _holds_every_value(target: str, source: str) -> bool:
    if source in _FLOAT_BITS:
        return _FLOAT_BITS.get(target, 0) > _FLOAT_BITS[source]
    if target in _STAND_INS or (source.endswith("int64") and target == "float64"):
        return False
    return bool(np.can_cast(source, target))


def with_type(value: Any, name: str, what: str) -> Any:
    """As an array of that element type. Raises if that would change a value, except to round Python's own floats."""
    array = as_array(value, what)
    source, library = dtype_name(array.dtype), library_of(array)
    if source == name:
        return array
    if _holds_every_value(name, source):
        return library.cast(array, name)
    host = library.to_numpy(array)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        converted = NUMPY.cast(host, name)
        # Extended precision holds every int64 and every float exactly.
        before, after = (_widened(each) for each in (host, converted))
    if not hasattr(value, "dtype") and source == "float64" and name in _FLOAT_BITS:
        is_exact = np.array_equal(np.isfinite(before), np.isfinite(after))
    else:
        is_exact = np.array_equal(before, after, equal_nan=True)
    if not is_exact:
        cure = f".to(torch.{name})" if isinstance(library, Torch) else f".astype('{name}')"
        raise ArgumentError(f"{what} must be {name}, and its {source} values would change. Convert it with {cure}")
    return library.cast(array, name)


def _widened(array: Any) -> Any:
    return (array.astype(np.float32) if array.dtype.name in _STAND_INS else array).astype(np.longdouble)


def gathered(arrays: Sequence[Any], gpu: int | None) -> tuple[Any, ...]:
    """Dense and in one library: on the engine's GPU if it has one and any of them is on a GPU, else on the host."""
    on_gpus = [array for array in arrays if library_of(array).gpu_of(array) is not None]
    if on_gpus and gpu is not None:
        return tuple(library_of(on_gpus[0]).dense(array, gpu) for array in arrays)
    library = next((each for each in map(library_of, arrays) if isinstance(each, Torch)), NUMPY)
    return tuple(library.dense(array, None) for array in arrays)


def stored(value: Any) -> tuple[str, Any]:
    """The element type's name, and a dense NumPy array with the bits."""
    array = as_array(value, "a constant")
    return dtype_name(array.dtype), NUMPY.dense(array, None)


def check_writable(array: Any) -> None:
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ArgumentError("an array for `out` is read-only. Give one that may be written")
    if getattr(array, "requires_grad", False):
        raise ArgumentError("a tensor for `out` requires gradients, which Tenon does not record. Detach it")


def trimmed(array: Any, shape: tuple[int, ...]) -> Any:
    """The dense array of that shape at the start of another."""
    return array.reshape(-1)[: prod(shape)].reshape(shape)

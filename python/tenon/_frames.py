"""The forms that an image may have, on its way in and out."""

import os
from typing import Any, Literal

import numpy as np

from . import _arrays, _native
from ._errors import ArgumentError

_DLPACK_CUDA = 2
_DEFAULT_STREAM = 1


class GpuImage:
    """uint8[height, width, 3] of RGB in a GPU's memory. `torch.from_dlpack` and `cupy.from_dlpack` share it."""

    dtype = np.dtype(np.uint8)

    def __init__(self, native: _native.GpuPixels) -> None:
        self._native = native
        self.shape = native.shape

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._native.gpu

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        # The pixels are complete, so no stream has to wait for them.
        return self._native.lend(stream in (None, 0, _DEFAULT_STREAM)).__dlpack__(**options)

    def numpy(self) -> np.ndarray[Any, np.dtype[np.uint8]]:
        """A copy in host memory."""
        return np.asarray(self._native.download())


class Nv12:
    """An image in NV12 of the limited range, on the host or the GPU. Its rows may have gaps between them.

    Give one uint8 array of [height * 3 / 2, width], or the luma [height, width] and the chroma [height / 2, width] or
    [height / 2, width / 2, 2].
    """

    def __init__(self, luma: Any, chroma: Any = None, *, matrix: Literal["bt601", "bt709"] = "bt601") -> None:
        if matrix not in ("bt601", "bt709"):
            raise ArgumentError(f"the matrix is 'bt601' or 'bt709', not {matrix!r}")
        self.planes = [luma] if chroma is None else [luma, chroma]
        self.matrix = matrix


def _pitch(array: Any) -> int | None:
    """The bytes from one row to the next, if that is its only gap."""
    strides = array.stride() if hasattr(array, "stride") else array.strides
    inner = (array.shape[2], 1) if array.ndim == 3 else (1,)
    return int(strides[0]) if tuple(strides[1:]) == inner and strides[0] >= array.shape[1] * inner[0] else None


def _finished(array: Any) -> Any:
    library = _arrays.library_of(array)
    if (gpu := library.gpu_of(array)) is not None:
        _native.wait_for_stream(gpu, library.stream(gpu))
    return library.export(array)


def _is_foreign(image: Any) -> bool:
    """Whether it is on a GPU, and we know it only through DLPack."""
    is_known = _arrays.library_of(image) is not _arrays.NUMPY
    return not is_known and hasattr(image, "__dlpack_device__") and image.__dlpack_device__()[0] == _DLPACK_CUDA


def _exported(planes: list[Any], depths: tuple[int, ...], model_gpu: int | None) -> list[Any]:
    """As the native code takes them, with any work that writes them ended. They are copied only if they must be."""
    if all(map(_is_foreign, planes)):
        capsules = [plane.__dlpack__(stream=_DEFAULT_STREAM) for plane in planes]
        _native.wait_for_stream(planes[0].__dlpack_device__()[1], _DEFAULT_STREAM)
        return capsules
    arrays = [_arrays.as_array(plane, "an image") for plane in planes]
    for array, depth in zip(arrays, depths, strict=False):
        shape, dtype = tuple(array.shape), _arrays.dtype_name(array.dtype)
        if dtype != "uint8" or len(shape) < 2 or shape[2:] not in ((), (depth,)) or 0 in shape:
            raise ArgumentError(
                f"an image is uint8[height, width, {depth}] or uint8[height, width], not {dtype}{list(shape)}"
            )
    forms = {(_pitch(array), _arrays.library_of(array).gpu_of(array)) for array in arrays}
    pitch, gpu = forms.pop()
    if forms or pitch is None or gpu not in (None, model_gpu):
        arrays = list(_arrays.gathered(arrays, model_gpu))
    return [_finished(array) for array in arrays]


def pixels_of(image: Any, bgr: bool, model_gpu: int | None) -> Any:
    """A Pillow image or an array."""
    if hasattr(image, "getbands"):
        image = np.asarray(image.convert("RGB"))[..., :: -1 if bgr else 1]
    if isinstance(image, GpuImage) and image.__dlpack_device__()[1] != model_gpu:
        image = image.numpy()
    return _exported([image], (3,), model_gpu)[0]


def native_image(image: Any, bgr: bool, model_gpu: int | None) -> Any:
    """A path, or the name of a format and the planes."""
    if isinstance(image, str | os.PathLike):
        return image
    if isinstance(image, Nv12):
        return image.matrix, _exported(image.planes, (1, 2), model_gpu)
    return "bgr" if bgr else "rgb", [pixels_of(image, bgr, model_gpu)]

// Frames from arrays, and frames as arrays.
#include <algorithm>
#include <limits>

#include "base/error.h"
#include "driver/api.h"
#include "images.h"
#include "pipeline/pictures/host_pixels.h"

namespace tenon::python {
namespace {

using Plane = nb::ndarray<nb::ro>;

/// The frame of its rows, as if each byte were a grey pixel. `depth` is what a third axis must have.
Frame rows_of(const Plane& array, size_t depth) {
  const bool is_flat = array.ndim() == 2;
  if (array.dtype() != nb::dtype<uint8_t>() || !(is_flat || (array.ndim() == 3 && array.shape(2) == depth)) ||
      array.size() == 0) {
    fail(ErrorCode::kInvalidArgument, "an image's plane is uint8[height, width] or uint8[height, width, {}]", depth);
  }
  const auto step = static_cast<int64_t>(is_flat ? 1 : depth), row = step * static_cast<int64_t>(array.shape(1));
  const int64_t pitch = array.shape(0) > 1 ? array.stride(0) : row;
  if ((array.shape(1) > 1 && array.stride(1) != step) || (!is_flat && depth > 1 && array.stride(2) != 1) || pitch < row)
    fail(ErrorCode::kInvalidArgument, "an image may have gaps only between its rows. Make it contiguous");
  const auto side = [](size_t size) {
    return static_cast<int>(std::min<size_t>(size, std::numeric_limits<int>::max()));
  };
  const bool is_on_gpu =
      array.device_type() == nb::device::cuda::value || array.device_type() == nb::device::cuda_managed::value;
  return {.pixels = static_cast<const uint8_t*>(array.data()),
          .width = side(row),
          .height = side(array.shape(0)),
          .pitch_bytes = pitch,
          .format = PixelFormat::kGray,
          .memory = is_on_gpu ? FrameMemory::kDevice : FrameMemory::kHost,
          .device = array.device_id()};
}

/// The pixels go back to their pool only once the consumer's work on them has ended. A stream of its own may be gone by
/// then, so for any but the default one it is the whole GPU's work.
nb::ndarray<nb::array_api, uint8_t> lend(const GpuPixels& pixels, bool to_default_stream) {
  struct Loan {
    Frame frame;
    bool to_default_stream;
  };
  const nb::capsule owner(new Loan{pixels.frame, to_default_stream}, [](void* lent) noexcept {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(lent));
    const auto wait_for_default = [](void*) { driver().cuStreamSynchronize(CU_STREAM_LEGACY); };
    const auto wait_for_all = [](void*) { driver().cuCtxSynchronize(); };
    Releaser{loan->frame.device, loan->to_default_stream ? +wait_for_default : +wait_for_all}(nullptr);
  });
  const Frame& frame = pixels.frame;
  return {const_cast<uint8_t*>(frame.pixels),
          {static_cast<size_t>(frame.height), static_cast<size_t>(frame.width), 3},
          owner,
          {},
          nb::dtype<uint8_t>(),
          nb::device::cuda::value,
          frame.device};
}

}  // namespace

Frame frame_of(const Plane& array, bool is_bgr) {
  Frame frame = rows_of(array, 3);
  if (array.ndim() == 2) return frame;
  frame.width /= 3;
  frame.format = is_bgr ? PixelFormat::kBgr : PixelFormat::kRgb;
  return frame;
}

Frame nv12_frame_of(std::span<const Plane> planes, bool is_bt709) {
  Frame frame = rows_of(planes.front(), 1);
  frame.format = is_bt709 ? PixelFormat::kNv12Bt709 : PixelFormat::kNv12Bt601;
  if (planes.size() == 1) {
    if (frame.height % 3 != 0 || frame.width % 2 != 0) {
      fail(ErrorCode::kInvalidArgument,
           "NV12 in one array is uint8[height * 3 / 2, width] with an even height and width, not [{}, {}]",
           frame.height, frame.width);
    }
    frame.height = frame.height / 3 * 2;
    return frame;
  }
  const Frame chroma = rows_of(planes.back(), 2);
  if (chroma.width != frame.width || chroma.height != (frame.height + 1) / 2 || frame.width % 2 != 0 ||
      (chroma.height > 1 && chroma.pitch_bytes != frame.pitch_bytes) || chroma.memory != frame.memory ||
      chroma.device != frame.device) {
    fail(ErrorCode::kInvalidArgument,
         "NV12 has an even width, and a second plane of half as many rows, as long as the first's and as far apart, in "
         "the same memory. These have {} and {} rows of {} and {} bytes, {} and {} apart",
         frame.height, chroma.height, frame.width, chroma.width, frame.pitch_bytes, chroma.pitch_bytes);
  }
  frame.chroma = chroma.pixels;
  return frame;
}

GpuPixels on_gpu(Frame frame, int gpu, DevicePool& pool) {
  if (frame.memory == FrameMemory::kDevice) return {std::move(frame)};
  const size_t bytes = frame.pitch_bytes * frame.height;
  const std::shared_ptr<uint8_t> copy = pool.take(bytes);
  const DeviceScope scope(gpu);
  TENON_CUDA(cuMemcpyHtoDAsync, reinterpret_cast<CUdeviceptr>(copy.get()), frame.pixels, bytes, CU_STREAM_PER_THREAD);
  TENON_CUDA(cuStreamSynchronize, CU_STREAM_PER_THREAD);
  frame.pixels = copy.get();
  frame.memory = FrameMemory::kDevice;
  frame.device = gpu;
  frame.owner = copy;
  return {std::move(frame)};
}

nb::object host_array_of(const Frame& frame) {
  const auto image = std::make_shared<Image>(image_of(frame));
  return to_numpy(Tensor(DType::kU8, {frame.height, frame.width, 3},
                         std::shared_ptr<std::byte>(image, reinterpret_cast<std::byte*>(image->pixels.data()))));
}

void bind_frames(nb::module_& module) {
  nb::class_<GpuPixels>(module, "GpuPixels")
      .def_prop_ro("shape", [](const GpuPixels& own) { return nb::make_tuple(own.frame.height, own.frame.width, 3); })
      .def_prop_ro("gpu", [](const GpuPixels& own) { return own.frame.device; })
      .def("lend", lend)
      .def("download", [](const GpuPixels& own) { return host_array_of(own.frame); });
}

}  // namespace tenon::python

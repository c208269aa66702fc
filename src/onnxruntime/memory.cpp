#include "onnxruntime/memory.h"

#include <bit>

#include "base/arithmetic.h"
#include "driver/api.h"

namespace tenon::ort {
namespace {

constexpr size_t kSmallestBlock = 512;

/// Four sizes to each doubling, so that open sizes fill few of them.
size_t block_size(size_t bytes) { return round_up(bytes, std::max(std::bit_floor(bytes) / 4, kSmallestBlock)); }

bool is_on_host(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  return api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU ||
         api.MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

bool is_on_nvidia_gpu(const OrtMemoryDevice* device) {
  const OrtEpApi& api = Ort::GetEpApi();
  return !is_on_host(device) && api.MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
         api.MemoryDevice_GetVendorId(device) == kNvidiaVendor;
}

bool can_copy(const OrtDataTransferImpl*, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
  return is_on_nvidia_gpu(from) ? is_on_host(to) || is_on_nvidia_gpu(to) : is_on_host(from) && is_on_nvidia_gpu(to);
}

OrtStatus* copy_tensors(OrtDataTransferImpl*, const OrtValue** sources, OrtValue** targets, OrtSyncStream**,
                        size_t count) noexcept {
  return status_of([&] {
    for (size_t i = 0; i < count; ++i) {
      const HostedPiece from = piece_of(sources[i]), to = piece_of(targets[i]);
      TENON_ASSERT(from.bytes == to.bytes);
      if (from.gpu) wait_for_writers(*from.gpu);
      copy_through(from.gpu ? *from.gpu : to.gpu.value(), to.data, from.data, from.bytes);
    }
  });
}

}  // namespace

HostedPiece piece_of(const OrtValue* tensor) {
  const Ort::ConstValue value(tensor);
  HostedPiece piece = {static_cast<std::byte*>(const_cast<void*>(value.GetTensorRawData())),
                       value.GetTensorSizeInBytes()};
  const OrtMemoryDevice* device = Ort::GetEpApi().Value_GetMemoryDevice(tensor);
  if (is_on_nvidia_gpu(device))
    piece.gpu = Ort::GetEpApi().MemoryDevice_GetDeviceId(device);
  else if (!is_on_host(device))
    fail(ErrorCode::kInvalidArgument, "a tensor is neither on the host nor on an NVIDIA GPU. Copy it to one of them");
  return piece;
}

void wait_for_writers(int gpu) {
  const DeviceScope scope(gpu);
  check(driver().cuCtxSynchronize(), "cuCtxSynchronize");
}

GpuAllocator::GpuAllocator(const OrtMemoryInfo* info)
    : OrtAllocator{kApiVersion}, info_(info), gpu_(Ort::ConstMemoryInfo(info).GetDeviceId()) {
  // ONNX Runtime calls this from C++ and expects it to throw. It would take a null for memory.
  Alloc = [](OrtAllocator* self, size_t bytes) { return static_cast<GpuAllocator*>(self)->allocate(bytes); };
  Reserve = Alloc;
  Free = [](OrtAllocator* self, void* address) { static_cast<GpuAllocator*>(self)->release(address); };
  Info = [](const OrtAllocator* self) { return static_cast<const GpuAllocator*>(self)->info_; };
}

void* GpuAllocator::allocate(size_t bytes) {
  if (bytes == 0) return nullptr;
  const size_t size = block_size(bytes);
  const std::lock_guard lock(mutex_);
  DeviceBuffer buffer;
  if (auto spare = spare_.extract(size)) {
    buffer = std::move(spare.mapped());
  } else {
    if (free_device_bytes(gpu_) < 2 * size) spare_.clear();
    buffer = DeviceBuffer(gpu_, size, "a tensor of ONNX Runtime's");
  }
  void* const address = buffer.data();
  lent_.emplace(address, std::move(buffer));
  return address;
}

void GpuAllocator::release(void* address) {
  const std::lock_guard lock(mutex_);
  if (auto lent = lent_.extract(address)) {
    const size_t size = lent.mapped().size();
    spare_.emplace(size, std::move(lent.mapped()));
  }
}

OrtDataTransferImpl* new_gpu_transfer() {
  return new OrtDataTransferImpl{kApiVersion, [](OrtDataTransferImpl* self) noexcept { delete self; }, can_copy,
                                 copy_tensors};
}

}  // namespace tenon::ort

#include "driver/resources.h"

#include "base/cuda_version.h"
#include "base/error.h"
#include "driver/api.h"
#include "driver/device.h"

namespace tenon {
namespace {

template <class T>
int device_of(const Owned<T>& handle) {
  return handle.get_deleter().device;
}

CUdeviceptr address_in(const DeviceBuffer& buffer, size_t offset, size_t bytes) {
  TENON_ASSERT(offset <= buffer.size() && bytes <= buffer.size() - offset);
  return reinterpret_cast<CUdeviceptr>(buffer.data()) + offset;
}

/// The blocking copies go through the calling thread's own default stream and wait for it, because cuMemcpyHtoD and
/// cuMemsetD8 may return before the GPU has the bytes, and a Stream would not wait for them.
void finish_thread_stream(int device) {
  const DeviceScope scope(device);
  TENON_CUDA(cuStreamSynchronize, CU_STREAM_PER_THREAD);
}

[[noreturn]] void fail_out_of_memory(int device, size_t bytes, std::string_view purpose) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  TENON_CUDA(cuMemGetInfo, &free_bytes, &total_bytes);
  fail(ErrorCode::kOutOfMemory,
       "not enough GPU memory for {}: it needs {}, and cuda:{} has {} free of {}. Stop other programs that use the GPU "
       "(`nvidia-smi` lists them), or build for smaller shapes or a narrower precision",
       purpose, format_bytes(bytes), device, format_bytes(free_bytes), format_bytes(total_bytes));
}

}  // namespace

void Releaser::operator()(void* handle) const noexcept {
  try {
    const DeviceScope scope(device);
    release(handle);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the driver has shut down, and freed everything.
  }
}

size_t free_device_bytes(int device) {
  const DeviceScope scope(device);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  TENON_CUDA(cuMemGetInfo, &free_bytes, &total_bytes);
  return free_bytes;
}

Stream::Stream(int device) {
  const DeviceScope scope(device);
  CUstream stream = nullptr;
  TENON_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  stream_ = {stream, {device, [](void* handle) { driver().cuStreamDestroy(static_cast<CUstream>(handle)); }}};
}

void Stream::synchronize() const {
  const DeviceScope scope(device_of(stream_));
  TENON_CUDA(cuStreamSynchronize, handle());
}

Event::Event(int device, bool sleeps) {
  const DeviceScope scope(device);
  CUevent event = nullptr;
  TENON_CUDA(cuEventCreate, &event, sleeps ? CU_EVENT_BLOCKING_SYNC : CU_EVENT_DEFAULT);
  event_ = {event, {device, [](void* handle) { driver().cuEventDestroy(static_cast<CUevent>(handle)); }}};
}

void Event::record(StreamHandle stream) {
  const DeviceScope scope(device_of(event_));
  TENON_CUDA(cuEventRecord, handle(), stream);
}

void Event::synchronize() const {
  const DeviceScope scope(device_of(event_));
  TENON_CUDA(cuEventSynchronize, handle());
}

void Event::hold(StreamHandle stream) const {
  const DeviceScope scope(device_of(event_));
  TENON_CUDA(cuStreamWaitEvent, stream, handle(), CU_EVENT_WAIT_DEFAULT);
}

double Event::milliseconds_since(const Event& start) const {
  const DeviceScope scope(device_of(event_));
  float milliseconds = 0;
  TENON_CUDA(cuEventElapsedTime, &milliseconds, start.handle(), handle());
  return milliseconds;
}

DeviceBuffer::DeviceBuffer(int device, size_t bytes, std::string_view purpose) : size_(bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device);
  CUdeviceptr address = 0;
  const bool could_fit = bytes <= static_cast<size_t>(device_info(device).memory_bytes);
  const CUresult result = could_fit ? driver().cuMemAlloc(&address, bytes) : CUDA_ERROR_OUT_OF_MEMORY;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail_out_of_memory(device, bytes, purpose);
  check(result, "cuMemAlloc");
  memory_ = {reinterpret_cast<std::byte*>(address),
             {device, [](void* handle) { driver().cuMemFree(reinterpret_cast<CUdeviceptr>(handle)); }}};
}

void DeviceBuffer::upload(std::span<const std::byte> bytes, size_t offset) {
  upload_async(bytes, CU_STREAM_PER_THREAD, offset);
  if (memory_) finish_thread_stream(device_of(memory_));
}

void DeviceBuffer::download(std::span<std::byte> bytes, size_t offset) const {
  download_async(bytes, CU_STREAM_PER_THREAD, offset);
  if (memory_) finish_thread_stream(device_of(memory_));
}

void DeviceBuffer::fill(uint8_t value) {
  if (!memory_) return;
  const DeviceScope scope(device_of(memory_));
  TENON_CUDA(cuMemsetD8Async, address_in(*this, 0, size_), value, size_, CU_STREAM_PER_THREAD);
  finish_thread_stream(device_of(memory_));
}

void DeviceBuffer::upload_async(std::span<const std::byte> bytes, StreamHandle stream, size_t offset) {
  const CUdeviceptr address = address_in(*this, offset, bytes.size());
  if (bytes.empty()) return;
  const DeviceScope scope(device_of(memory_));
  TENON_CUDA(cuMemcpyHtoDAsync, address, bytes.data(), bytes.size(), stream);
}

void DeviceBuffer::download_async(std::span<std::byte> bytes, StreamHandle stream, size_t offset) const {
  const CUdeviceptr address = address_in(*this, offset, bytes.size());
  if (bytes.empty()) return;
  const DeviceScope scope(device_of(memory_));
  TENON_CUDA(cuMemcpyDtoHAsync, bytes.data(), address, bytes.size(), stream);
}

PinnedBuffer::PinnedBuffer(int device, size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device);
  void* memory = nullptr;
  const CUresult result = driver().cuMemAllocHost(&memory, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    fail(ErrorCode::kOutOfMemory, "cannot pin {} of host memory. Free some, or use smaller shapes",
         format_bytes(bytes));
  check(result, "cuMemAllocHost");
  memory_ = {static_cast<std::byte*>(memory), {device, [](void* handle) { driver().cuMemFreeHost(handle); }}};
}

Module::Module(int device, const Bytes& image) {
  const DeviceScope scope(device);
  // The driver takes no length. A copy is aligned for an ELF header and ends in a NUL, wherever the image lay.
  const std::string copy(image.text());
  CUmodule module = nullptr;
  const CUresult result = driver().cuModuleLoadData(&module, copy.c_str());
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
      result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND)
    fail(ErrorCode::kNoPlan,
         "{} with a driver for CUDA {} cannot load the engine's kernels: {}. Build the engine again on this machine, "
         "or update the driver",
         printable(device_info(device).name), cuda_version_text(driver().version), describe(result));
  check(result, "cuModuleLoadData");
  module_ = {module, {device, [](void* handle) { driver().cuModuleUnload(static_cast<CUmodule>(handle)); }}};
}

CUfunction Module::function(const std::string& entry) const {
  const DeviceScope scope(device_of(module_));
  CUfunction function = nullptr;
  const CUresult result = driver().cuModuleGetFunction(&function, module_.get(), entry.c_str());
  if (result == CUDA_ERROR_NOT_FOUND)
    fail(ErrorCode::kInvalidFile, "the engine's code has no kernel {}. Build the engine again", quote(entry));
  check(result, "cuModuleGetFunction");
  return function;
}

}  // namespace tenon

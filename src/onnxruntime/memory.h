// GPU memory for ONNX Runtime, whose CPU build has none of its own.
#pragma once

#include <mutex>
#include <unordered_map>

#include "hosts/lane.h"
#include "onnxruntime/api.h"

namespace tenon::ort {

/// The same as CUDA's provider has, so that "cuda" in Python names this memory.
constexpr uint32_t kNvidiaVendor = 0x10de;

/// The tensor's elements, wherever they lie.
HostedPiece piece_of(const OrtValue* tensor);

/// Waits for all work on that GPU. A provider of API 24 is told neither of `synchronize_inputs`, nor which stream wrote
/// a tensor.
void wait_for_writers(int gpu);

/// It keeps what is freed for the next run, since the driver's own freeing waits for the whole GPU.
class GpuAllocator : public OrtAllocator {
 public:
  /// `info` must outlive it.
  explicit GpuAllocator(const OrtMemoryInfo* info);

 private:
  void* allocate(size_t bytes);
  void release(void* address);

  const OrtMemoryInfo* info_;
  int gpu_;
  std::mutex mutex_;
  std::unordered_map<void*, DeviceBuffer> lent_;
  std::multimap<size_t, DeviceBuffer> spare_;
};

/// Copies to, from and between GPUs, and waits. ONNX Runtime releases it.
OrtDataTransferImpl* new_gpu_transfer();

}  // namespace tenon::ort

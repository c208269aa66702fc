// What ONNX Runtime looks for in a library that is registered with it.
#include <algorithm>

#include "base/version.h"
#include "driver/device.h"
#include "onnxruntime/memory.h"
#include "onnxruntime/provider.h"

namespace tenon::ort {
namespace {

/// 1.24 has the API, but leaves out of a fused node's inputs what its branches and loops read from around them.
constexpr uint32_t kOldestRelease = 30;

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{kApiVersion} {
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Tenon"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory* self) noexcept { return static_cast<const Factory*>(self)->version_.c_str(); };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, size_t found_count,
                             OrtEpDevice** devices, size_t most, size_t* count) noexcept {
      return status_of(
          [&] { *count = static_cast<Factory*>(self)->list_devices({found, found_count}, {devices, most}); });
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                  const OrtSessionOptions* options, const OrtLogger* logger, OrtEp** provider) noexcept {
      return status_of([&] { *provider = std::make_unique<Provider>(options, logger).release(); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                         OrtAllocator** result) noexcept {
      return status_of([&] { *result = info == nullptr ? nullptr : std::make_unique<GpuAllocator>(info).release(); });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      delete static_cast<GpuAllocator*>(allocator);
    };
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return status_of([&] { *transfer = has_gpu() ? new_gpu_transfer() : nullptr; });
    };
  }

 private:
  struct HardwareReleaser {
    void operator()(OrtHardwareDevice* device) const { Ort::GetEpApi().ReleaseHardwareDevice(device); }
  };

  /// The GPUs are those that the driver has. ONNX Runtime's own list comes from sysfs, which in a container shows none
  /// or too many.
  size_t list_devices(std::span<const OrtHardwareDevice* const> found, std::span<OrtEpDevice*> devices) {
    const OrtEpApi& api = Ort::GetEpApi();
    if (!has_gpu()) {
      const auto cpu = std::ranges::find(found, OrtHardwareDeviceType_CPU, Ort::GetApi().HardwareDevice_Type);
      if (cpu == found.end() || devices.empty()) return 0;
      Ort::ThrowOnError(api.CreateEpDevice(this, *cpu, nullptr, nullptr, devices.data()));
      return 1;
    }
    const size_t count = std::min<size_t>(device_count(), devices.size());
    for (uint32_t gpu = 0; gpu < count; ++gpu) {
      OrtHardwareDevice* hardware = nullptr;
      Ort::ThrowOnError(
          api.CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidiaVendor, gpu, "NVIDIA", nullptr, &hardware));
      hardware_.emplace_back(hardware);
      Ort::KeyValuePairs options;
      options.Add("device_id", std::to_string(gpu).c_str());
      Ort::ThrowOnError(api.CreateEpDevice(this, hardware, nullptr, options, &devices[gpu]));
      memories_.emplace_back("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidiaVendor, gpu, OrtDeviceMemoryType_DEFAULT,
                             /*alignment=*/0, OrtDeviceAllocator);
      Ort::ThrowOnError(api.EpDevice_AddAllocatorInfo(devices[gpu], memories_.back()));
    }
    return count;
  }

  const std::string version_{tenon::version()};
  std::vector<std::unique_ptr<OrtHardwareDevice, HardwareReleaser>> hardware_;
  std::vector<Ort::MemoryInfo> memories_;
};

}  // namespace
}  // namespace tenon::ort

extern "C" {

TENON_API OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*, OrtEpFactory** factories,
                                       size_t most, size_t* count) {
  using namespace tenon::ort;
  if (base->GetApi(kOldestRelease) == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Tenon needs ONNX Runtime 1.30 or newer");
  Ort::InitApi(base->GetApi(kApiVersion));
  return status_of([&] {
    *count = std::min<size_t>(most, 1);
    if (*count > 0) factories[0] = std::make_unique<Factory>().release();
  });
}

TENON_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<tenon::ort::Factory*>(factory);
  return nullptr;
}

}  // extern "C"

#include "doctor/hardware.h"

#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <nvml.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/format.h"
#include "doctor/releases.h"
#include "driver/profiler.h"
#include "driver/uuid.h"
#include "io/text.h"
#include "platform/files.h"

/// Calls a function by the name of one revision, with the signature of its header. A missing one gives `kMissing`.
#define TENON_ASK(library, function, ...) ask<decltype(&(function))>(library, #function __VA_OPT__(, ) __VA_ARGS__)

namespace tenon::doctor {
namespace {

using namespace platform;

constexpr int kMissing = -1;
constexpr int kMostGpus = 1024;
using Text = std::array<char, 256>;
constexpr int kTextBytes = sizeof(Text) - 1;

template <class Function, class... Args>
int ask(void* library, const char* name, Args... arguments) {
  void* function = dlsym(library, name);
  return function != nullptr ? static_cast<int>(reinterpret_cast<Function>(function)(arguments...)) : kMissing;
}

void* open_library(const std::string& name, const Loader& loader) {
  if (system_path("").empty() || name.find('/') != std::string::npos) return dlopen(name.c_str(), RTLD_NOW);
  const std::string path = loader.find(name);
  return dlopen((path.empty() ? system_path("/" + name) : path).c_str(), RTLD_NOW);
}

Machine look_at_machine() {
  Machine machine;
  machine.in_container = exists(system_path("/.dockerenv")) || exists(system_path("/run/.containerenv")) ||
                         !variable("KUBERNETES_SERVICE_HOST").empty() || !variable("APPTAINER_CONTAINER").empty();
  for (const std::string& device : entries_in(system_path("/sys/bus/pci/devices")))
    if (content_of(device + "/vendor").starts_with("0x10de") && content_of(device + "/class").starts_with("0x03"))
      ++machine.pci_gpus;
  machine.has_nouveau = exists(system_path("/sys/module/nouveau"));
  // "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build ..."
  const std::string banner = content_of(system_path("/proc/driver/nvidia/version"));
  for (const std::string_view word : split(std::string_view(banner).substr(0, banner.find('\n')), " "))
    if (machine.module_version.empty() && word.find('.') != std::string_view::npos)
      machine.module_version = leading_version(word);
  // The second is that of WSL, and the third that of a Jetson.
  for (const char* device : {"/dev/nvidiactl", "/dev/dxg", "/dev/nvmap"})
    if (machine.device_file.empty() && exists(system_path(device))) machine.device_file = system_path(device);
  machine.may_open_device = access(machine.device_file.c_str(), R_OK | W_OK) == 0;
  return machine;
}

std::string pci_text(unsigned domain, unsigned bus, unsigned device) {
  return format("{:04x}:{:02x}:{:02x}.0", domain, bus, device);
}

FoundGpu ask_cuda(void* driver, int index) {
  CUdevice device = 0;
  TENON_ASK(driver, cuDeviceGet, &device, index);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    TENON_ASK(driver, cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  Text name{};
  TENON_ASK(driver, cuDeviceGetName, name.data(), kTextBytes, device);
  size_t memory_bytes = 0;
  TENON_ASK(driver, cuDeviceTotalMem_v2, &memory_bytes, device);
  CUuuid uuid = {};
  const bool has_uuid = TENON_ASK(driver, cuDeviceGetUuid_v2, &uuid, device) == CUDA_SUCCESS;
  // Clocks are in kHz, and memory moves data on both edges of its own.
  return {
      .cuda_index = index,
      .name = name.data(),
      .uuid = has_uuid ? "GPU-" + uuid_text(uuid) : "",
      .pci_address = pci_text(attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID), attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                              attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)),
      .capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .memory_bytes = static_cast<int64_t>(memory_bytes),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .hertz = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
      .bytes_per_second = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                          attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8};
}

void ask_driver(const Loader& loader, Hardware& hardware) {
  DriverLibrary& found = hardware.driver;
  const std::string chosen = variable("TENON_CUDA_DRIVER");
  void* driver = open_library(chosen.empty() ? "libcuda.so.1" : chosen, loader);
  link_map* map = nullptr;
  if (driver == nullptr || dlinfo(driver, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    found.load_error = dlerror();
    return;
  }
  found.path = map->l_name;
  found.version = version_after(file_name(real_path(found.path)), ".so.");
  if (cuda_number(found.version) != 0) found.version.clear();  // Such as the 1 of libcuda.so.1.
  TENON_ASK(driver, cuDriverGetVersion, &found.cuda);
  attach_trace_library();
  found.start_result = TENON_ASK(driver, cuInit, 0U);
  found.is_stub = found.start_result == CUDA_ERROR_STUB_LIBRARY ||
                  (found.start_result != CUDA_SUCCESS && file_name(folder_of(real_path(found.path))) == "stubs");
  if (found.is_stub) found.cuda = 0;
  if (found.start_result != CUDA_SUCCESS) {
    const char* name = nullptr;
    TENON_ASK(driver, cuGetErrorName, static_cast<CUresult>(found.start_result), &name);
    found.start_error = name != nullptr ? name : format("error {}", found.start_result);
    return;
  }
  int count = 0;
  TENON_ASK(driver, cuDeviceGetCount, &count);
  for (int index = 0; index < std::min(count, kMostGpus); ++index) hardware.gpus.push_back(ask_cuda(driver, index));
}

FoundGpu ask_nvml(void* nvml, nvmlDevice_t device, int index) {
  Text name{}, uuid{};
  TENON_ASK(nvml, nvmlDeviceGetName, device, name.data(), kTextBytes);
  TENON_ASK(nvml, nvmlDeviceGetUUID, device, uuid.data(), kTextBytes);
  nvmlPciInfo_t pci = {};
  const bool has_pci = TENON_ASK(nvml, nvmlDeviceGetPciInfo_v3, device, &pci) == NVML_SUCCESS;
  nvmlMemory_t memory = {};
  TENON_ASK(nvml, nvmlDeviceGetMemoryInfo, device, &memory);
  int major = 0, minor = 0;
  TENON_ASK(nvml, nvmlDeviceGetCudaComputeCapability, device, &major, &minor);
  return {.smi_index = index,
          .name = name.data(),
          .uuid = uuid.data(),
          .pci_address = has_pci ? pci_text(pci.domain, pci.bus, pci.device) : "",
          .capability = 10 * major + minor,
          .memory_bytes = static_cast<int64_t>(memory.total)};
}

/// nvidia-smi numbers GPUs as NVML does.
void ask_nvml(const Loader& loader, Hardware& hardware) {
  void* nvml = open_library("libnvidia-ml.so.1", loader);
  if (nvml == nullptr || TENON_ASK(nvml, nvmlInit_v2) != NVML_SUCCESS) return;
  Text version{};
  TENON_ASK(nvml, nvmlSystemGetDriverVersion, version.data(), kTextBytes);
  if (hardware.driver.version.empty() && !hardware.driver.is_stub) hardware.driver.version = version.data();
  unsigned count = 0;
  TENON_ASK(nvml, nvmlDeviceGetCount_v2, &count);
  std::vector<FoundGpu> listed;
  for (int index = 0; index < static_cast<int>(std::min<unsigned>(count, kMostGpus)); ++index)
    if (nvmlDevice_t device = nullptr; TENON_ASK(nvml, nvmlDeviceGetHandleByIndex_v2, index, &device) == NVML_SUCCESS)
      listed.push_back(ask_nvml(nvml, device, index));
  TENON_ASK(nvml, nvmlShutdown);

  for (FoundGpu& gpu : hardware.gpus) {
    auto same = std::ranges::find(listed, gpu.uuid, &FoundGpu::uuid);
    // A MIG instance has a UUID of its own.
    if (same == listed.end()) same = std::ranges::find(listed, gpu.pci_address, &FoundGpu::pci_address);
    if (same != listed.end()) gpu.smi_index = same->smi_index;
  }
  for (const FoundGpu& gpu : listed)
    if (std::ranges::count(hardware.gpus, gpu.smi_index, &FoundGpu::smi_index) == 0) hardware.gpus.push_back(gpu);
}

}  // namespace

Hardware find_hardware(const Loader& loader) {
  Hardware hardware;
  ask_driver(loader, hardware);
  ask_nvml(loader, hardware);
  // Last, because starting the driver may load its module and make its device files.
  hardware.machine = look_at_machine();
  return hardware;
}

}  // namespace tenon::doctor

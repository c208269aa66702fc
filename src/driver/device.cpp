#include "driver/device.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <optional>
#include <vector>

#include "base/error.h"
#include "driver/api.h"
#include "driver/uuid.h"

namespace tenon {
namespace {

/// Domain, bus and device.
using PciAddress = std::array<int, 3>;

struct Gpu {
  CUdevice handle = 0;
  DeviceInfo info;
  std::string uuid;  ///< Lower case, with its dashes and without "GPU-".
  PciAddress pci_address = {};
  mutable std::atomic<CUcontext> context = nullptr;
};

std::string uuid_of(CUdevice handle) {
  CUuuid uuid = {};
  TENON_CUDA(cuDeviceGetUuid, &uuid, handle);
  return uuid_text(uuid);
}

void query(int device, Gpu& gpu) {
  TENON_CUDA(cuDeviceGet, &gpu.handle, device);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    TENON_CUDA(cuDeviceGetAttribute, &value, which, gpu.handle);
    return value;
  };
  std::array<char, 256> name{};
  TENON_CUDA(cuDeviceGetName, name.data(), static_cast<int>(name.size()) - 1, gpu.handle);
  size_t memory_bytes = 0;
  TENON_CUDA(cuDeviceTotalMem, &memory_bytes, gpu.handle);
  gpu.info = {
      .name = name.data(),
      .capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .shared_bytes_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
      .memory_bytes = static_cast<int64_t>(memory_bytes),
      .driver_version = driver().version,
      // The clock is in kHz, and memory moves data on both of its edges.
      .bytes_per_us = 2e-3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                      attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
      .is_integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
      .reads_pageable_memory = attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) != 0,
  };
  gpu.uuid = uuid_of(gpu.handle);
  gpu.pci_address = {attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID), attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                     attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)};
}

const std::vector<Gpu>& gpus() {
  // Never destroyed, since an application's own static Engine may be released after this would have been.
  static const auto* const all = [] {
    int count = 0;
    TENON_CUDA(cuDeviceGetCount, &count);
    std::vector<Gpu> found(count);
    for (int device = 0; device < count; ++device) query(device, found[device]);
    return new std::vector<Gpu>(std::move(found));
  }();
  return *all;
}

[[noreturn]] void fail_no_such_gpu(std::string_view name) {
  int device = 0;
  const std::string list = join(gpus(), "; ", [&](const Gpu& gpu) {
    return format("cuda:{} ({}, GPU-{}, {:04x}:{:02x}:{:02x}.0)", device++, printable(gpu.info.name), gpu.uuid,
                  gpu.pci_address[0], gpu.pci_address[1], gpu.pci_address[2]);
  });
  fail(ErrorCode::kNoDevice, "there is no GPU {}. Choose from: {}", quote(name), list);
}

const Gpu& gpu_at(int device) {
  if (device < 0 || device >= device_count()) fail_no_such_gpu(format("cuda:{}", device));
  return gpus()[device];
}

std::optional<int> parse_number(std::string_view text, int base) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc() && end == text.end() && text[0] != '-' ? std::optional(value) : std::nullopt;
}

/// [domain:]bus:device[.0], in hexadecimal.
std::optional<PciAddress> parse_pci_address(std::string_view text) {
  if (text.ends_with(".0")) text.remove_suffix(2);
  const auto colons = std::count(text.begin(), text.end(), ':');
  if (colons != 1 && colons != 2) return std::nullopt;
  PciAddress address = {};
  for (auto part = 2 - colons; part < 3; ++part) {
    const size_t end = text.find(':');
    const std::optional<int> number = parse_number(text.substr(0, end), 16);
    if (!number) return std::nullopt;
    address[part] = *number;
    if (end != std::string_view::npos) text.remove_prefix(end + 1);
  }
  return address;
}

template <class Matches>
int only_match(std::string_view name, Matches matches) {
  const auto count = std::count_if(gpus().begin(), gpus().end(), matches);
  if (count == 0) fail_no_such_gpu(name);
  if (count > 1) fail(ErrorCode::kInvalidArgument, "{} matches {} GPUs. Give a whole UUID", quote(name), count);
  return static_cast<int>(std::find_if(gpus().begin(), gpus().end(), matches) - gpus().begin());
}

std::string trimmed_lower_case(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  std::string result(text.substr(0, text.find_last_not_of(kSpace) + 1));
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

}  // namespace

bool has_gpu() { return why_no_gpu().empty(); }

std::string why_no_gpu() {
  try {
    gpus();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

int device_count() { return static_cast<int>(gpus().size()); }

const DeviceInfo& device_info(int device) { return gpu_at(device).info; }

int find_device(std::string_view text) {
  const std::string name = trimmed_lower_case(text);
  if (name == "cuda" || name.starts_with("cuda:")) {
    if (const std::optional<int> device = name == "cuda" ? 0 : parse_number(name.substr(5), 10)) {
      gpu_at(*device);
      return *device;
    }
  }
  const bool prefixed = name.starts_with("gpu-") || name.starts_with("mig-");
  const std::string uuid = prefixed ? name.substr(4) : name;
  if ((prefixed ? !uuid.empty() : uuid.size() == 36) && uuid.find_first_not_of("0123456789abcdef-") == uuid.npos)
    return only_match(text, [&](const Gpu& gpu) { return gpu.uuid.starts_with(uuid); });
  if (const std::optional<PciAddress> address = parse_pci_address(name))
    return only_match(text, [&](const Gpu& gpu) { return gpu.pci_address == *address; });
  fail(ErrorCode::kInvalidArgument,
       "{} does not name a device. Give cuda:N, a UUID as `nvidia-smi -L` prints it, or a PCI address such as "
       "0000:3b:00.0",
       quote(text));
}

DeviceScope::DeviceScope(int device) {
  const Gpu& gpu = gpu_at(device);
  CUcontext context = gpu.context;
  if (context == nullptr) {
    // Making a context takes a good part of a second, so it is never released. Threads that race get the same one.
    TENON_CUDA(cuDevicePrimaryCtxRetain, &context, gpu.handle);
    gpu.context = context;
  }
  TENON_CUDA(cuCtxPushCurrent, context);
}

DeviceScope::~DeviceScope() {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}

}  // namespace tenon

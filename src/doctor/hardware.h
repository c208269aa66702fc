// What the kernel, the driver and NVML say. Unlike src/driver, this goes on with a driver that is broken or too old.
#pragma once

#include <optional>

#include "platform/places.h"

namespace tenon::doctor {

struct Machine {
  bool in_container = false;
  int pci_gpus = 0;  ///< NVIDIA's, with or without a driver.
  bool has_nouveau = false;
  std::string module_version;  ///< Of NVIDIA's kernel module, or empty if it is not loaded.
  std::string device_file;     ///< Through which the driver is reached, or empty if there is none.
  bool may_open_device = false;
};

struct DriverLibrary {
  std::string path;  ///< Empty if it did not load.
  std::string load_error;
  std::string version;  ///< Such as "580.65.06". May be empty.
  int cuda = 0;         ///< The newest release that it fully supports.
  bool is_stub = false;
  int start_result = 0;  ///< cuInit's.
  std::string start_error;
};

struct FoundGpu {
  std::optional<int> cuda_index;  ///< None if CUDA does not see it.
  std::optional<int> smi_index;   ///< None without NVML.
  std::string name;
  std::string uuid;
  std::string pci_address;
  int capability = 0;
  int64_t memory_bytes = 0;
  // Zero if CUDA does not see it.
  int multiprocessors = 0;
  double hertz = 0;
  double bytes_per_second = 0;
};

struct Hardware {
  Machine machine;
  DriverLibrary driver;
  std::vector<FoundGpu> gpus;  ///< In CUDA's order, then those that it does not see.
};

Hardware find_hardware(const platform::Loader& loader);

}  // namespace tenon::doctor

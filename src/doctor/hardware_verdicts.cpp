#include <algorithm>
#include <cstdlib>

#include "base/cuda_version.h"
#include "doctor/releases.h"
#include "doctor/verdicts.h"
#include "driver/api.h"
#include "platform/files.h"

namespace tenon::doctor {
namespace {

using namespace platform;

using enum Severity;

constexpr const char* kPassTheGpu =
    "Start the container with `docker run --gpus all` (Podman: `--device nvidia.com/gpu=all`; Kubernetes: a limit of "
    "nvidia.com/gpu). The host needs the NVIDIA Container Toolkit.";
constexpr const char* kInstallDriver =
    "Install NVIDIA's driver from your distribution, as with `sudo ubuntu-drivers install`, and reboot.";

bool has_signs_of_a_gpu(const Machine& machine) {
  return machine.pci_gpus > 0 || !machine.module_version.empty() || !machine.device_file.empty();
}

/// Why no GPU can be reached whatever the library, if that is so.
std::optional<Finding> judge_kernel_side(const Machine& machine) {
  if (!machine.device_file.empty()) {
    if (machine.may_open_device) return std::nullopt;
    return Finding{"no_device_access", kError, format("This user may not open {}.", quote(machine.device_file)),
                   "Join the group that owns it, usually `video`, and log in again."};
  }
  // NVIDIA's images set this variable.
  if (machine.in_container && (has_signs_of_a_gpu(machine) || !variable("NVIDIA_VISIBLE_DEVICES").empty()))
    return Finding{"container_without_gpu", kError, "This container was started without the GPU.", kPassTheGpu};
  if (!has_signs_of_a_gpu(machine))
    return Finding{"no_gpu", kWarning,
                   "No NVIDIA GPU was found. Models run on the CPU, and `tenon build` needs --arch.",
                   machine.in_container ? format("If the host has one: {}", kPassTheGpu)
                                        : "If there should be one, see whether `lspci` lists it."};
  if (machine.has_nouveau && machine.module_version.empty())
    return Finding{"nouveau", kError, "The GPU is driven by nouveau, which has no CUDA.", kInstallDriver};
  return std::nullopt;
}

Finding judge_missing_library(const Hardware& hardware, std::span<const Software> software) {
  const Machine& machine = hardware.machine;
  const std::string reason = printable(hardware.driver.load_error);
  if (!variable("TENON_CUDA_DRIVER").empty())
    return {"driver_library_missing", kError, format("The driver is not where TENON_CUDA_DRIVER says: {}.", reason),
            "Correct or unset TENON_CUDA_DRIVER."};
  if (const std::optional<Finding> finding = judge_kernel_side(machine)) return *finding;
  if (machine.module_version.empty() && machine.device_file.empty())
    return {"no_driver", kError, "There is an NVIDIA GPU, but no driver.", kInstallDriver};
  for (const Software& library : software) {
    if (library.product != Product::kDriver || library.taken || library.place.folder.ends_with("/compat")) continue;
    return {"driver_not_on_path", kError, format("The loader does not find {}.", quote(library.path)),
            format("Add {} to LD_LIBRARY_PATH, or to /etc/ld.so.conf and run `sudo ldconfig`.",
                   quote(library.place.folder))};
  }
  return {"driver_library_missing", kError,
          format("The driver's kernel module is loaded, but its library is not: {}.", reason),
          machine.in_container ? "Start the container with `--gpus all` and NVIDIA_DRIVER_CAPABILITIES=compute,utility."
          : is_jetson()        ? "Install JetPack's CUDA library: `sudo apt-get install nvidia-l4t-cuda`."
                               : "Install the driver's CUDA library: libcuda1 on Debian, libnvidia-compute on Ubuntu."};
}

Finding judge_failed_start(const Hardware& hardware) {
  const auto& [machine, driver, gpus] = hardware;
  const bool differs =
      !machine.module_version.empty() && !driver.version.empty() && machine.module_version != driver.version;
  if (driver.start_result == CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE ||
      (differs && driver.path.find("/compat/") != std::string::npos))
    return {"compat_library", kError,
            format("{} is a forward-compatibility library, which does not work with this GPU or driver.",
                   quote(driver.path)),
            "Take its folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, or remove the cuda-compat package."};
  if (driver.start_result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH || differs)
    return {"driver_mismatch", kError,
            format("The driver's library and its kernel module are of different versions{}, as after an upgrade.",
                   differs ? format(" ({} and {})", printable(driver.version), machine.module_version) : ""),
            "Reboot. If that does not help, remove the older driver's packages."};
  if (const std::optional<Finding> finding = judge_kernel_side(machine)) return *finding;
  if (machine.module_version.empty() && machine.device_file.empty())
    return {"module_not_loaded", kError, "The driver is installed, but its kernel module is not loaded.",
            "Run `sudo modprobe nvidia`. After a kernel update, rebuild it with `sudo dkms autoinstall`; with Secure "
            "Boot, it must be signed."};
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr &&
      (driver.start_result == CUDA_ERROR_NO_DEVICE || driver.start_result == CUDA_ERROR_INVALID_DEVICE))
    return {"gpus_hidden", kError, format("CUDA_VISIBLE_DEVICES is {}, which leaves CUDA no GPU.", quote(visible)),
            "Unset it, or list each GPU once, by its number from 0 or by its UUID."};
  return {"driver_failed", kError, format("The driver did not start: {}.", printable(driver.start_error)),
          driver.start_result == CUDA_ERROR_SYSTEM_NOT_READY
              ? "A machine with NVSwitch needs the fabric manager of the driver's version: `sudo systemctl start "
                "nvidia-fabricmanager`."
              : "See what `nvidia-smi` and `sudo dmesg` say. After a suspend, `sudo rmmod nvidia_uvm && sudo modprobe "
                "nvidia_uvm` often helps; else reboot."};
}

void explain_numbering(std::span<const FoundGpu> gpus, std::vector<Finding>& findings) {
  const std::string order = variable("CUDA_DEVICE_ORDER");
  if (!order.empty() && order != "PCI_BUS_ID" && order != "FASTEST_FIRST")
    findings.push_back({"bad_device_order", kWarning,
                        format("CUDA_DEVICE_ORDER is {}, which CUDA does not know.", quote(order)),
                        "Set it to PCI_BUS_ID or FASTEST_FIRST, or unset it."});
  std::vector<std::string> differences;
  for (const FoundGpu& gpu : gpus) {
    if (!gpu.smi_index || gpu.cuda_index == gpu.smi_index) continue;
    differences.push_back(format("nvidia-smi's GPU {} is {}", *gpu.smi_index,
                                 gpu.cuda_index ? format("cuda:{}", *gpu.cuda_index) : "hidden from CUDA"));
  }
  if (differences.empty() || !gpus.front().cuda_index) return;
  std::string message = join(differences, "; ") + ".";
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"))
    message += format(
        " CUDA_VISIBLE_DEVICES is {}: CUDA sees only those GPUs, and numbers them from 0 in that order. "
        "nvidia-smi ignores it.",
        quote(visible));
  if (order != "PCI_BUS_ID")
    message +=
        " CUDA_DEVICE_ORDER is not PCI_BUS_ID, so CUDA counts from the GPU that it takes for the fastest, and "
        "nvidia-smi by PCI address.";
  findings.push_back({"device_numbering", kNote, message,
                      "For the same numbers in both, set CUDA_DEVICE_ORDER=PCI_BUS_ID and unset CUDA_VISIBLE_DEVICES. "
                      "A UUID names the same GPU everywhere, also after --device."});
}

}  // namespace

std::vector<Finding> judge_hardware(const Hardware& hardware, std::span<const Software> software) {
  const DriverLibrary& driver = hardware.driver;
  std::vector<Finding> findings;
  if (driver.path.empty()) {
    findings.push_back(judge_missing_library(hardware, software));
  } else if (driver.is_stub) {
    findings.push_back(
        {"stub_driver", kError,
         format("The loader takes {}, a toolkit's stub that is only for linking, as the driver.", quote(driver.path)),
         format("Take {} out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, or remove that link to the stub.",
                quote(folder_of(driver.path)))});
    if (const std::optional<Finding> finding = judge_kernel_side(hardware.machine)) findings.push_back(*finding);
  } else if (driver.start_result != CUDA_SUCCESS) {
    findings.push_back(judge_failed_start(hardware));
  }
  if (driver.cuda != 0 && driver.cuda < kOldestDriver)
    findings.push_back({"driver_too_old", kError,
                        format("The driver supports CUDA {}, and Tenon needs {}.", cuda_version_text(driver.cuda),
                               cuda_version_text(kOldestDriver)),
                        is_jetson() ? "Flash JetPack 6 or newer."
                                    : format("Install driver {} or newer, as with `sudo ubuntu-drivers install`.",
                                             oldest_driver(kOldestDriver))});
  for (const FoundGpu& gpu : hardware.gpus) {
    if (gpu.capability == 0 || gpu.capability >= kOldestGpu) continue;
    findings.push_back({"gpu_too_old", kWarning,
                        format("{} has compute capability {}, and Tenon needs {}.", printable(gpu.name),
                               capability_text(gpu.capability), capability_text(kOldestGpu)),
                        "Use --device cpu, or a GPU of the Turing generation or later."});
  }
  explain_numbering(hardware.gpus, findings);
  return findings;
}

}  // namespace tenon::doctor

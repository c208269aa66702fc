#pragma once

#include <span>

#include "doctor/hardware.h"
#include "doctor/software.h"

namespace tenon::doctor {

enum class Severity : uint8_t { kError, kWarning, kNote };

struct Finding {
  std::string id;  ///< Kept for good, for scripts.
  Severity severity = Severity::kError;
  std::string message;
  std::string cure;
};

enum class Fit : uint8_t { kUnknown, kDriverTooOld, kLimited, kMatched };
Fit fit_of(const Software& software, const DriverLibrary& driver);

/// Whether CUDA reaches the GPUs, and how it numbers them.
std::vector<Finding> judge_hardware(const Hardware& hardware, std::span<const Software> software);
/// Whether the software fits the driver, the GPUs and itself.
std::vector<Finding> judge_software(std::span<const Software> software, const Hardware& hardware);

}  // namespace tenon::doctor

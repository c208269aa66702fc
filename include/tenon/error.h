#pragma once

#include <stdexcept>
#include <string>

#define TENON_API __attribute__((visibility("default")))

namespace tenon {

/// The numbers are kept for good.
enum class ErrorCode : int {
  kInvalidArgument = 1,  ///< An option, tensor, name or shape that the caller gave.
  kInvalidFile = 2,      ///< A file that is cut, damaged or of another kind.
  kUnsupported = 3,      ///< Valid, but past what Tenon does.
  kIo = 4,               ///< The system refused a read or a write.
  kNoDevice = 5,         ///< No driver, a driver too old, or no such GPU.
  kNoCompiler = 6,       ///< NVRTC is missing or too old.
  kNoPlan = 7,           ///< The engine holds no plan for this GPU.
  kOutOfMemory = 8,
  kDevice = 9,  ///< Any other failure of the driver.
  kInternal = 10,
  kOverflow = 11,  ///< A layer's values left float16's range, so the run's outputs are wrong.
};

/// The one exception that Tenon throws. Its message gives the cause and, where there is one, the cure.
class TENON_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tenon

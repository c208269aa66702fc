#include "harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace tenon::fuzz {

bool accepts(const std::function<void()>& parse) {
  try {
    parse();
    return true;
  } catch (const Error& error) {
    // No input here is large, so one that exhausts the memory was allowed to ask for too much.
    if (error.code() == ErrorCode::kInternal || error.code() == ErrorCode::kOutOfMemory) throw;
    std::string message = error.what();
    std::ranges::replace(message, '\n', ' ');
    if (printable(message) != message) throw std::logic_error("a message is not printable: " + printable(message));
    return false;
  }
}

std::string as_file(const Bytes& input) {
  static const int descriptor = memfd_create("input", 0);
  TENON_ASSERT(ftruncate(descriptor, 0) == 0);
  TENON_ASSERT(pwrite(descriptor, input.data(), input.size(), 0) == static_cast<ssize_t>(input.size()));
  return format("/proc/self/fd/{}", descriptor);
}

}  // namespace tenon::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tenon::fuzz::test_one(tenon::Bytes::own(std::vector(data, data + size)));
  return 0;
}

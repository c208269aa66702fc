// /etc/ld.so.cache, and the versions in file names and headers.
#include "doctor/releases.h"
#include "harness.h"
#include "platform/places.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  for (const std::string& path : platform::paths_in_loader_cache(input.text())) TENON_ASSERT(path.starts_with('/'));
  TENON_ASSERT(doctor::cuda_number(doctor::leading_version(input.text())) >= 0);
}

}  // namespace tenon::fuzz

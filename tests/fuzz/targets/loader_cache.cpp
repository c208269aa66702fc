// /etc/ld.so.cache, and the versions in file names and headers.
#include "doctor/places.h"
#include "doctor/releases.h"
#include "harness.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  for (const std::string& path : doctor::paths_in_loader_cache(input.text())) TENON_ASSERT(path.starts_with('/'));
  TENON_ASSERT(doctor::cuda_number(doctor::leading_version(input.text())) >= 0);
}

}  // namespace tenon::fuzz

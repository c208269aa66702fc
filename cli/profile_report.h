#pragma once

#include "trace/child.h"
#include "trace/summary.h"

namespace tenon::cli {

struct ProfileResult {
  trace::Summary summary;
  Ending ending;
  size_t processes = 0;  ///< That started CUDA.
  uint64_t lost = 0;
  std::vector<std::string> warnings;
};

/// Each table has at most `top` rows, and one for the rest.
void print_profile(const ProfileResult& result, size_t top);
void print_profile_json(const ProfileResult& result);

}  // namespace tenon::cli

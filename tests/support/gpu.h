#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "driver/device.h"

namespace tenon::testing {

/// False under the stand-in driver too, which runs no GPU code.
inline bool has_real_gpu() { return has_gpu() && !device_info(0).name.starts_with("Stand-in"); }

}  // namespace tenon::testing

/// Ends the test as skipped where there is no GPU; as failed if TENON_REQUIRE_GPU is set.
#define TENON_SKIP_WITHOUT_GPU()                                                   \
  if (!::tenon::testing::has_real_gpu()) {                                         \
    ASSERT_EQ(std::getenv("TENON_REQUIRE_GPU"), nullptr) << ::tenon::why_no_gpu(); \
    GTEST_SKIP() << "needs a GPU";                                                 \
  }                                                                                \
  static_assert(true)

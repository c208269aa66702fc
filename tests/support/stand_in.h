#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <iostream>
#include <map>
#include <string>

#include "stand_in/control.h"

namespace tenon::testing {

inline void use_stand_in() { setenv("TENON_CUDA_DRIVER", TENON_STAND_IN_PATH, 1); }

/// Fails the test if the driver was misused or anything is left behind.
inline void expect_stand_in_is_clean() {
  EXPECT_THAT(stand_in::control().misuses, ::testing::IsEmpty());
  EXPECT_EQ(stand_in::live_handles(), 0U);
  EXPECT_EQ(stand_in::context_depth(), 0U);
  stand_in::control() = {};
}

class StandInTest : public ::testing::Test {
 protected:
  void SetUp() override { use_stand_in(); }
  void TearDown() override { expect_stand_in_is_clean(); }
};

/// Runs `checks` in a new process with these variables, since a process opens its driver once. Call it first in a test.
template <class Checks>
void in_new_process(const std::map<std::string, std::string>& variables, Checks checks) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [&] {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    checks();
    const ::testing::TestResult& result = *::testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    std::_Exit(result.Failed() ? 1 : 0);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "");
}

}  // namespace tenon::testing

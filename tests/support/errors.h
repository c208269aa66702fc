#pragma once

#include <gmock/gmock.h>

#include <string>

#include "tenon/error.h"

namespace tenon::testing {

using ::testing::HasSubstr;

/// The message of the Error that `action` throws. Fails the test if it throws none, or one with another code.
template <class Action>
std::string error_of(ErrorCode code, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "no error was thrown";
  return {};
}

}  // namespace tenon::testing

#include "onnx/operators.h"

#include <gtest/gtest.h>

namespace tenon::onnx {
namespace {

TEST(OperatorTable, NoOperatorHasTwoRows) {
  for (size_t i = 1; i < all_operators().size(); ++i) EXPECT_LT(all_operators()[i - 1].name, all_operators()[i].name);
}

}  // namespace
}  // namespace tenon::onnx

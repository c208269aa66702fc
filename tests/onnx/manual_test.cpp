#include <gtest/gtest.h>

#include <cstdlib>

#include "base/file.h"
#include "onnx/operators.h"

namespace tenon::onnx {
namespace {

constexpr const char* kManual = "docs/operators.md";
constexpr std::string_view kMarker = "<!-- The rest is generated: TENON_UPDATE_DOCS=1 build/test_onnx -->\n";

std::string table_of_operators() {
  std::string text =
      tenon::format("\nThese {} operators are supported, up to opset {}.\n\n", all_operators().size(), kNewestOpset);
  text += "| Operator | From opset | Limits |\n|---|---|---|\n";
  for (const Operator& op : all_operators()) text += tenon::format("| {} | {} | {} |\n", op.name, op.since, op.limits);
  return text;
}

TEST(Manual, ListsTheTableOfOperators) {
  const std::string manual(map_file(kManual, "manual").text());
  ASSERT_NE(manual.find(kMarker), std::string::npos);
  const std::string current = manual.substr(0, manual.find(kMarker) + kMarker.size()) + table_of_operators();
  if (std::getenv("TENON_UPDATE_DOCS")) {
    AtomicFile file(kManual);
    file.write(current);
    return file.commit();
  }
  EXPECT_EQ(manual, current) << "To bring it up to date, run: TENON_UPDATE_DOCS=1 build/test_onnx";
}

TEST(Manual, NoOperatorHasTwoRows) {
  for (size_t i = 1; i < all_operators().size(); ++i) EXPECT_LT(all_operators()[i - 1].name, all_operators()[i].name);
}

}  // namespace
}  // namespace tenon::onnx

#include "onnx/operators.h"

#include "command.h"
#include "console.h"

namespace tenon::cli {
namespace {

int list_operators(const Arguments&) {
  std::vector<std::vector<std::string>> rows = {{"Operator", "From opset", "Limits"}};
  for (const onnx::Operator& op : onnx::all_operators())
    rows.push_back({std::string(op.name), std::to_string(op.since), std::string(op.limits)});
  print_table(rows);
  print_line(format("\nThese {} operators are supported, up to opset {}.", rows.size() - 1, onnx::kNewestOpset));
  return kDone;
}

}  // namespace

Command operators_command() {
  return {"operators", "List the ONNX operators that are supported, with their limits", {}, list_operators};
}

}  // namespace tenon::cli

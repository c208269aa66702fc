// A plugin's declarations, bound to a node.
#include "tenon/plugin.h"

#include "edit/files.h"
#include "harness.h"
#include "onnx/import.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  accepts([&] {
    edit::Model model = {.opsets = {{"", 18}}};
    model.graph.inputs = {{"x", static_cast<int>(DType::kF32), {{{std::nullopt, "batch"}, {3}, {8}}}}};
    model.graph.outputs = {{"y"}};
    model.graph.nodes = {{.type = "B", .inputs = {"x"}, .outputs = {"y"}, .domain = "a"}};
    const OnnxModel whole = Plugin::from_cuda(input.text()).add_to(OnnxModel(model));
    import_model(edit::to_source(whole.content()), {.shapes = {{"x", {{1, 2, 9}, {3, 3, 3}, {8, 8, 8}}}}});
  });
}

}  // namespace tenon::fuzz

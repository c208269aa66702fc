// An ONNX model, from its bytes to the graph that kernels are chosen for.
#include "compiler/compiler.h"
#include "harness.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  const SourceModel source = {
      .name = "model", .onnx = input, .external_data = {{"weights.bin", Bytes::own(std::string(256, '\1'))}}};
  BuildOptions options = {.precision = Precision::kFp16};
  // The seeds call their dynamic input "d".
  const ImportOptions dynamic = {.shapes = {{"d", {{1, 2, 4}, {2, 2, 2}, {3, 6, 8}, {6, 6, 6}}}}};
  Graph graph;
  const auto imports = [&](const ImportOptions& how) {
    return accepts([&] { graph = import_model(source, how).graph; });
  };
  if (!imports(dynamic) && !imports({})) return;
  if (accepts([&] { prepare_network(graph, options); })) verify(graph);
}

}  // namespace tenon::fuzz

#include "quantize/result.h"

#include <algorithm>

#include "compiler/quantization_record.h"
#include "quantize/analysis.h"
#include "quantize/write_model.h"

namespace tenon::quantization {

void require_a_layer(const Placement& placement, const std::string& model_name) {
  if (!std::ranges::all_of(placement.layers, &Layer::is_float)) return;
  const std::string cause = placement.layers.empty()
                                ? "it has no convolution, and no matrix product with constant weights, outside its "
                                  "functions, branches and loops"
                                : format("all its layers stay in float, such as {}: {}",
                                         quote(placement.layers.back().name), placement.layers.back().float_reason);
  fail(ErrorCode::kInvalidArgument, "there is nothing to quantise in {}: {}. Build it with --precision fp16.",
       quote(model_name), cause);
}

QuantizedModel finish(const edit::Model& model, const Placement& placement, const Choice& choice,
                      const QuantizeOptions& options, std::string_view scales, const std::string& left_out) {
  QuantizedModel result{write_model(model, placement, choice, weight_rule(options))};
  QuantizationRecord record{std::string(name_of(options.precision)), std::string(scales)};
  for (size_t index = 0; index < placement.layers.size(); ++index) {
    const Layer& layer = placement.layers[index];
    QuantizedLayer& row = result.layers.emplace_back(QuantizedLayer{layer.name, model.graph.nodes[layer.node].type});
    if (!layer.is_float()) row.grid = choice.grids[layer.input];
    if (choice.quantized[index]) continue;
    row.float_reason = layer.is_float() ? layer.float_reason : left_out;
    record.float_layers[layer.name] = row.float_reason;
  }
  result.model.metadata[std::string(kQuantizationKey)] = save_quantization_record(record);
  return result;
}

}  // namespace tenon::quantization

#include "compiler/quantization_record.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/json.h"
#include "ir/host_steps.h"
#include "passes/scaled_products.h"
#include "passes/sparse_8_bits.h"

namespace tenon {
namespace {

bool has_scales(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    if (!is_host_step(node)) return is_dequantization(graph, node);
    return std::ranges::any_of(bodies_of(node), [](const Graph* body) { return has_scales(*body); });
  });
}

}  // namespace

std::string save_quantization_record(const QuantizationRecord& record) {
  return dump_json({{"precision", record.precision}, {"scales", record.scales}, {"float_layers", record.float_layers}});
}

QuantizationRecord find_quantization_record(const std::map<std::string, std::string>& metadata) {
  const auto found = metadata.find(std::string(kQuantizationKey));
  if (found == metadata.end()) return {};
  try {
    const nlohmann::json saved = parse_json(found->second, "it");
    return {saved.at("precision").get<std::string>(), saved.at("scales").get<std::string>(),
            saved.at("float_layers").get<std::map<std::string, std::string>>()};
  } catch (const std::exception&) {
    return {};
  }
}

void require_scales(const Graph& network, Precision precision, const std::string& model_name) {
  if (!is_8_bit(precision) || has_scales(network)) return;
  if (precision == Precision::kInt8 && has_sparse_ranges(network)) return;
  if (std::ranges::any_of(network.nodes, [](const Node& node) { return node.as<SparseConv>() != nullptr; }))
    fail(ErrorCode::kInvalidArgument,
         "the sparse network {} has no dynamic ranges for {}. Export it with samples to run in int8, or use fp16.",
         quote(model_name), name_of(precision));
  fail(ErrorCode::kInvalidArgument,
       "{} has no Q/DQ nodes, so there are no scales for {}. Give samples with --calibration FOLDER, or a TensorRT "
       "cache with --calibration-cache FILE. To measure only the speed, give --timing-only.",
       quote(model_name), name_of(precision));
}

}  // namespace tenon

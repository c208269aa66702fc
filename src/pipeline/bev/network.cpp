#include "pipeline/bev/network.h"

#include <algorithm>

#include "base/error.h"
#include "base/frame_descriptor.h"
#include "base/sparse_status.h"
#include "engine/engine_file.h"
#include "io/text.h"
#include "pipeline/bev/settings.h"
#include "pipeline/preprocessing.h"

namespace tenon {
namespace {

/// The topic of an engine's settings that holds its BevSettings.
constexpr const char* kBevTopic = "bevfusion";
/// Words: five sizes, then each stage's precision.
constexpr const char* kNetworkTopic = "bevfusion_network";
constexpr size_t kSizes = 5;

void expect_sound(bool holds) {
  if (!holds) fail(ErrorCode::kInvalidFile, "the engine's BEVFusion settings do not fit its network. Build it again.");
}

void expect_ports(const BevDescription& description, const Signature& signature) {
  const auto is_same = [](const Port& a, const Port& b) { return a.dtype == b.dtype && a.shape == b.shape; };
  expect_sound(signature.symbols.empty() && std::ranges::equal(description.inputs(), signature.inputs, is_same));
  const auto shape_of = [&](std::string_view name, DType dtype, size_t rank) {
    const auto found = std::ranges::find(signature.outputs, name, &Port::name);
    expect_sound(found != signature.outputs.end() && found->dtype == dtype && found->shape.size() == rank);
    return found->shape;
  };
  expect_sound(shape_of(kBoxesOutput, DType::kF32, 2)[1] == kBoxNumbers &&
               shape_of(kPointsLeftOutOutput, DType::kI32, 1)[0] == 1 &&
               shape_of(kSparseStatusOutput, DType::kI32, 1)[0] == 4 &&
               shape_of(kActiveSitesOutput, DType::kI32, 1)[0] != 0);
}

}  // namespace

size_t stage_of_origins(const std::vector<std::string>& origins) {
  const std::string name = origins.empty() ? "" : origins.front().substr(0, origins.front().find('/'));
  // Only a last copy into an output has no origin.
  return std::ranges::find(kBevStageNames.begin(), kBevStageNames.end() - 1, name) - kBevStageNames.begin();
}

std::vector<Port> BevDescription::inputs() const {
  const std::array<int64_t, 3> cells = pool_grid(settings);
  return {{"points", DType::kF32, {settings.max_points, point_columns}},
          {"point_count", DType::kI32, {1}},
          {"frames", DType::kI64, {cameras(), resample::kDescriptorWords}},
          {"projections", DType::kF32, {cameras(), 3, 4}},
          {"pool_terms", DType::kI32, {feature_pixels() * depth_bins(settings)}},
          {"pool_runs", DType::kI32, {cells[0] * cells[1], 4}}};
}

Settings save_bev_description(const BevDescription& description) {
  return {
      // Its frames are addresses, which no tensor from elsewhere may stand in for.
      {std::string(kOwnRunnerTopic),
       "a whole BEVFusion network. Run it with `tenon bevfusion`, or with the class BevFusion."},
      {kBevTopic, format_bev_settings(description.settings)},
      {kNetworkTopic, format("{} {} {} {}", description.point_columns, join(description.view_size, " "),
                             join(description.feature_size, " "),
                             join(description.stages, " ", [](const BevStage& stage) { return stage.precision; }))}};
}

BevDescription load_bev_description(const Settings& saved, const Signature& signature) {
  const auto settings = saved.find(kBevTopic), network = saved.find(kNetworkTopic);
  if (settings == saved.end() || network == saved.end())
    fail(ErrorCode::kInvalidArgument,
         "this engine is not a whole BEVFusion network. Build one from the folder of five models with `tenon "
         "bevfusion`.");
  const std::vector<std::string_view> words = split(network->second, " ");
  expect_sound(words.size() == kSizes + kBevStageNames.size());
  const auto size = [&](size_t word) {
    const int64_t number = parse_integer(words[word]).value_or(0);
    expect_sound(number >= 1 && number <= kMaxPreprocessedSide);
    return static_cast<int>(number);
  };
  BevDescription description = {parse_bev_settings(settings->second, "the engine's BEVFusion settings"),
                                size(0),
                                {size(1), size(2)},
                                {size(3), size(4)}};
  for (size_t i = 0; i < kBevStageNames.size(); ++i)
    description.stages.push_back({std::string(kBevStageNames[i]), printable(words[kSizes + i])});
  expect_ports(description, signature);
  expect_sound(signature.inputs[kBevPoolTerms].shape[0].constant() <= INT32_MAX);
  return description;
}

}  // namespace tenon

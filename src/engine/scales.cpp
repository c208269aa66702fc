#include "engine/scales.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {
namespace {

bool has_8_bit_steps(const EngineFile& engine) {
  const auto is_8_bit = [](const Step& step) { return step.info.precision == "int8" || step.info.precision == "fp8"; };
  for (int plan = 0; plan < engine.plan_count(); ++plan)
    if (std::ranges::any_of(engine.plan_outline(plan).programs.front().steps, is_8_bit)) return true;
  return false;
}

}  // namespace

Scales scales_of(const SourceModel& model) {
  // Part of the quantiser's record in the model's metadata. The runtime cannot parse ONNX, and need not.
  constexpr std::string_view kMark = R"("scales":"placeholders")";
  const bool is_marked = model.onnx.text().find(kMark) != std::string_view::npos;
  return is_marked ? Scales::kMadeUp : Scales::kReal;
}

Scales scales_of(const EngineFile& engine) {
  const std::map<std::string, std::string> settings = engine.settings();
  if (const auto found = settings.find(std::string(kScalesTopic)); found != settings.end())
    return found->second == kPlaceholderScales ? Scales::kMadeUp : Scales::kReal;
  // A plan without 8-bit steps may still round to the scales, as FP8 does on a GPU that lacks it.
  if (engine.has_source()) return scales_of(SourceModel{.onnx = engine.source_graph()});
  return has_8_bit_steps(engine) ? Scales::kUnrecorded : Scales::kReal;
}

void refuse_made_up_scales(const std::string& name, std::string_view how_to_time) {
  fail(ErrorCode::kInvalidArgument,
       "{} has made-up 8-bit scales, so it is for timing only and its results mean nothing. Build it from the float "
       "model with --calibration FOLDER, or to time it {}",
       quote(name), how_to_time);
}

}  // namespace tenon

#include "layers.h"

#include <algorithm>

#include "base/format.h"

namespace tenon::cli {

Json::Members layer_members(const StepInfo& info) {
  Json::Members members = {{"name", info.name}, {"variant", info.variant}, {"nodes", Json::array(info.origins)}};
  if (!info.precision.empty()) members.emplace_back("precision", info.precision);
  if (!info.remarks.empty()) members.emplace_back("remarks", Json::array(info.remarks));
  if (info.flops > 0) members.emplace_back("flops", info.flops);
  if (info.bytes > 0) members.emplace_back("bytes", info.bytes);
  if (info.tuned_us > 0) members.emplace_back("tuned_ms", info.tuned_us / 1000);
  return members;
}

std::vector<std::string> layer_cells(const StepInfo& info) {
  const size_t shown = std::min<size_t>(info.origins.size(), 2);
  const size_t hidden = info.origins.size() - shown;
  std::string nodes =
      join(std::span(info.origins).first(shown), ", ") + (hidden > 0 ? format(" and {} more", hidden) : "");
  for (const std::string& remark : info.remarks) nodes += format(" ({})", remark);
  return {info.name, info.precision, info.variant, nodes};
}

}  // namespace tenon::cli

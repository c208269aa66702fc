#include "compiler/check/verdict.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/version.h"
#include "compiler/check/overflow.h"
#include "driver/device.h"
#include "io/json.h"

namespace tenon {
namespace {

/// A node's name need not be UTF-8, so each is a list of its bytes.
using NameBytes = std::vector<std::vector<uint8_t>>;

}  // namespace

std::string verdict_key(const SourceModel& source, const BuildOptions& options, const TrialSite& site,
                        const std::vector<TensorMap>& probes) {
  std::string text = format("{} {}\n", version(), save_build_options(options));
  if (site.device) text += format("{} {}\n", device_info(*site.device).name, site.environment.architectures.front());
  const auto add_tensors = [&](const TensorMap& tensors) {
    for (const auto& [name, tensor] : tensors)
      text += format("{} {} {}\n", name, describe(tensor), checksum({tensor.data(), tensor.size_bytes()}));
    text += '\n';
  };
  text += format("{}\n", checksum(source.onnx.span()));
  for (const auto& [location, bytes] : source.external_data)
    text += format("{} {}\n", location, checksum(bytes.span()));
  add_tensors(options.import.known_inputs);
  std::ranges::for_each(probes, add_tensors);
  return content_key(text);
}

void announce_verdict(const Verdict& verdict, const Graph& imported, const BuildOptions& options,
                      const BuildEnvironment& environment) {
  if (!environment.notice) return;
  const CheckRecord& record = verdict.record;
  NodeNames added = verdict.widened;
  std::erase_if(added, [&](const std::string& name) { return options.widened.contains(name); });
  const bool fell_back = record.is_owed && options.precision == Precision::kTf32 && !added.empty();
  if (!added.empty() && !fell_back) {
    environment.notice(format("the precision check keeps {} in fp32, where {} would spoil the results",
                              describe_nodes(added, imported),
                              is_8_bit(options.precision) ? "fp16" : name_of(options.precision)));
  }
  if (!record.why_not.empty()) {
    environment.notice(format("the precision was not checked{}: {}",
                              fell_back ? ", so the products are exact fp32, and slower than with --no-check" : "",
                              record.why_not));
  } else if (!record.passed()) {
    environment.notice(
        format("on {} inputs the results differ from fp32's (error {}, of {:g} allowed), and widening {} "
               "does not cure that. `tenon verify` names the first wrong layer",
               record.is_seeded ? "seeded" : "the given", error_text(record.error), record.tolerance,
               options.layer_precisions.empty() ? "layers" : "the layers that no layer precision names"));
  }
}

std::string save_verdict(const Verdict& verdict) {
  NameBytes widened;
  for (const std::string& name : verdict.widened) widened.emplace_back(name.begin(), name.end());
  return dump_json({{"widened", widened}, {"record", save_check_record(verdict.record)}});
}

std::optional<Verdict> read_verdict(std::string_view text) {
  try {
    const nlohmann::json saved = parse_json(text, "a cached verdict");
    Verdict verdict = {.record = read_check_record(saved.at("record").get<std::string>())};
    for (const auto& name : saved.at("widened").get<NameBytes>()) verdict.widened.emplace(name.begin(), name.end());
    return verdict;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace tenon

#include "onnxruntime/provider.h"

#include <algorithm>
#include <numeric>

#include "edit/files.h"
#include "hosts/text_options.h"
#include "io/text.h"
#include "onnxruntime/claims.h"
#include "onnxruntime/context_nodes.h"
#include "onnxruntime/shapes.h"

namespace tenon::ort {
namespace {

constexpr size_t kMostReasonsShown = 20;

/// Takes it out of `texts`.
std::optional<int64_t> take_number(TextOptions& texts, const std::string& name) {
  const auto given = texts.extract(name);
  if (!given) return std::nullopt;
  const std::optional<int64_t> number = parse_integer(given.mapped());
  if (!number || *number < 0)
    fail(ErrorCode::kInvalidArgument, "the option {} is a whole number, not {}", name, quote(given.mapped()));
  return number;
}

/// Parts have the same things to say, such as that they run on the CPU.
std::function<void(std::string_view)> warning_once(const OrtLogger* logger) {
  struct Said {
    std::mutex mutex;
    std::set<std::string, std::less<>> messages;
  };
  return [logger, said = std::make_shared<Said>()](std::string_view message) {
    const std::lock_guard lock(said->mutex);
    if (!said->messages.emplace(message).second) return;
    const Ort::Status ignored(Ort::GetApi().Logger_LogMessage(logger, ORT_LOGGING_LEVEL_WARNING,
                                                              format("Tenon: {}", message).c_str(), "tenon", 0, ""));
  };
}

void fuse(const HostGraph& graph, std::span<const int> part, OrtEpGraphSupportInfo* support) {
  std::vector<const OrtNode*> nodes;
  for (const int index : part) nodes.push_back(graph.nodes[index]);
  const OrtNodeFusionOptions options = {.ort_version_supported = kApiVersion, .drop_constant_initializers = true};
  Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &options));
}

bool has_provider(Ort::ConstNode node) {
  const char* name = nullptr;
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &name));
  return name != nullptr && *name != '\0';
}

}  // namespace

Provider::Provider(const OrtSessionOptions* session_options, const OrtLogger* logger) : OrtEp{kApiVersion} {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session_options, &entries));
  settings_ = Ort::KeyValuePairs(entries).GetKeyValuePairs();
  const std::string prefix = format("ep.{}.", lower_case(kProviderName));
  TextOptions texts;
  for (const auto& [key, text] : settings_)
    if (key.starts_with(prefix)) texts[key.substr(prefix.size())] = text;
  // These two are spelt as for CUDA's provider.
  if (const auto gpu = take_number(texts, "device_id")) texts.emplace("device", format("cuda:{}", *gpu));
  if (const auto stream = take_number(texts, "user_compute_stream")) stream_ = reinterpret_cast<StreamHandle>(*stream);
  for (const char* name : {"input_types", "output_types"})
    if (texts.contains(name))
      fail(ErrorCode::kInvalidArgument, "ONNX Runtime keeps to the model's own types, so leave out the option {}",
           name);
  options_ = read_text_options(texts);
  options_.environment.notice = warning_once(logger);

  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count, OrtNodeComputeInfo** results,
               OrtNode** context_results) noexcept {
    return status_of([&] {
      std::vector<std::unique_ptr<FusedPart>> parts(count);
      std::vector<Ort::Node> contexts(count);
      for (size_t i = 0; i < count; ++i)
        parts[i] =
            static_cast<Provider*>(self)->compile(Ort::ConstGraph(graphs[i]), Ort::ConstNode(fused[i]), contexts[i]);
      for (size_t i = 0; i < count; ++i) {
        results[i] = parts[i].release();
        if (contexts[i] != nullptr) context_results[i] = contexts[i].release();
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** parts, size_t count) noexcept {
    for (OrtNodeComputeInfo* part : std::span(parts, count)) delete static_cast<FusedPart*>(part);
  };
  // For a session of which Tenon has no part.
  OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->say_what_was_left(); });
  };
}

std::string Provider::setting(const std::string& key) const {
  const auto found = settings_.find(key);
  return found == settings_.end() ? "" : found->second;
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
  const HostGraph host = read_graph(graph);
  const std::vector<onnx::Node>& nodes = host.model.graph.nodes;
  const bool is_subgraph = graph.GetParentNode() != nullptr;
  // Subgraphs are offered first. One that Tenon may run whole waits to be taken with its If or Loop.
  const auto may_run = [&](const onnx::Node& node) { return missing_operator(host, node).empty(); };
  if (is_subgraph && std::ranges::all_of(nodes, may_run)) return;
  if (!is_subgraph) {
    model_inputs_.clear();
    std::ranges::transform(graph.GetInputs(), std::back_inserter(model_inputs_), declaration_of);
  }

  std::vector<bool> is_free(nodes.size());
  for (int i = 0; i < std::ssize(nodes); ++i) {
    if (has_provider(host.nodes[i])) continue;
    if (is_our_context(nodes[i]))
      fuse(host, std::array{i}, support);
    else
      is_free[i] = true;
  }
  const Claims claims = claim_nodes(host, is_free);
  for (const std::vector<int>& part : claims.parts) fuse(host, part, support);

  std::map<std::string, LeftNode> left;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const std::string& label = nodes[i].label();
    if (!claims.reasons[i].empty())
      left[label] = {nodes[i].type, claims.reasons[i]};
    else if (!is_free[i] && left_.contains(label))
      left[label] = left_.at(label);
  }
  if (is_subgraph)
    left_in_subgraphs_.merge(left);
  else
    left_ = std::move(left);
}

void Provider::say_what_was_left() {
  std::call_once(said_, [&] {
    left_.merge(left_in_subgraphs_);
    std::map<std::string, std::vector<std::string>> by_reason;
    for (const auto& [label, node] : left_)
      by_reason[node.reason].push_back(format("{} ({})", quote(label), printable(node.type)));
    std::vector<std::string> lines;
    for (const auto& [reason, nodes] : by_reason) {
      const std::string others = nodes.size() > 1 ? format(" and {} more", nodes.size() - 1) : "";
      lines.push_back(format("\n  {}{}: {}", nodes.front(), others, reason));
    }
    if (lines.size() > kMostReasonsShown) {
      lines[kMostReasonsShown] = format("\n  and others, for {} more reasons", lines.size() - kMostReasonsShown);
      lines.resize(kMostReasonsShown + 1);
    }
    if (!lines.empty()) options_.environment.notice("these nodes are left to other providers:" + join(lines, ""));
  });
}

std::unique_ptr<FusedPart> Provider::compile(Ort::ConstGraph graph, Ort::ConstNode fused, Ort::Node& context_node) {
  FusedPart::Wiring wiring = {names_of(fused.GetInputs()), names_of(fused.GetOutputs()), stream_,
                              [this] { say_what_was_left(); }};
  const HostGraph host = read_graph(graph);
  const std::string context_path = setting("ep.context_file_path");
  EngineOptions options = options_;
  ModelFile file;
  if (const onnx::Node& first = host.model.graph.nodes.front(); is_our_context(first)) {
    file = open_context(first, graph.GetModelPath().empty() ? context_path : graph.GetModelPath(), options);
  } else {
    std::vector<int> all(host.nodes.size());
    std::iota(all.begin(), all.end(), 0);
    const onnx::Model model = host.part(all, wiring.inputs, wiring.outputs);
    options.build.give(&ImportOptions::shapes) =
        shapes_for_part(options_.build.over().import.shapes, model_inputs_, model.graph.inputs);
    file.model = edit::to_source(model);
  }

  const bool saves = setting("ep.context_enable") == "1";
  Bytes engine;
  if (saves && (options.strip || !options.environment.architectures.empty())) {
    engine = serialize_engine(build_contents(job_to_build(file, options), options));
    options.strip = false;
    options.environment.architectures.clear();
  }
  Session session = open_session(std::move(file), options);
  if (saves) {
    context_node = new_context_node(engine.empty() ? context_bytes(SessionAccess::state(session)) : engine, fused,
                                    setting("ep.context_node_name_prefix") + fused.GetName(),
                                    setting("ep.context_embed_mode") == "1" ? "" : context_path);
  }
  return std::make_unique<FusedPart>(std::move(session), std::move(options), std::move(wiring));
}

}  // namespace tenon::ort

#include "onnxruntime/context_nodes.h"

#include <algorithm>
#include <climits>
#include <filesystem>

#include "base/hash.h"
#include "onnxruntime/graphs.h"

namespace tenon::ort {
namespace {

constexpr const char* kContextOperator = "EPContext";
constexpr const char* kContextDomain = "com.microsoft";

Bytes read_beside(const std::string& model_path, const std::string& name) {
  if (model_path.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "the engine is in the file {} beside the model, which came as bytes. Give the model's path, or set "
         "ep.context_file_path to it",
         quote(name));
  }
  const std::filesystem::path relative(name);
  if (relative.is_absolute() || std::ranges::count(relative, "..") > 0)
    fail(ErrorCode::kInvalidFile, "the engine {} lies outside the model's folder. Compile the model again",
         quote(name));
  return read_file(std::filesystem::path(model_path).parent_path() / relative, "engine");
}

}  // namespace

bool is_our_context(const onnx::Node& node) {
  return node.type == kContextOperator && node.domain == kContextDomain &&
         node.get<std::string>("source", "") == kProviderName;
}

ModelFile open_context(const onnx::Node& node, const std::string& model_path, EngineOptions& options) {
  std::string content = node.get<std::string>("ep_cache_context", "");
  const bool is_inside = node.integer("embed_mode", 1) != 0;
  const EngineFile engine(is_inside ? Bytes::own(std::move(content)) : read_beside(model_path, content),
                          model_path.empty() ? "the compiled model" : model_path);
  // The application's shapes were for the whole model, and the engine has its share of them.
  options.build.forget("shapes");
  options.scales = {.timing_only = options.scales.timing_only};
  options.plugin_files.clear();
  if (engine.plan_count() > 0) return {.engine = engine};
  const BuildOptions wanted = options.build.over(saved_build_options(engine));
  options.build.give(&BuildOptions::precision) = wanted.precision;
  options.build.give(&BuildOptions::kernels) = wanted.kernels;
  options.build.give(&BuildOptions::layer_precisions) = wanted.layer_precisions;
  options.build.give(&ImportOptions::shapes) = wanted.import.shapes;
  options.build.give(&ImportOptions::max_sizes) = wanted.import.max_sizes;
  return {.model = ModelFile{.engine = engine}.source()};
}

Bytes context_bytes(Session::State& session) {
  if (!session.follows_calls()) return session.latest()->serialized();
  const BuildJob& job = session.job();
  job.request.environment.notice(
      "the model leaves sizes open, so the compiled model holds no kernels, and is built where it runs. To build it "
      "now, give the option `shapes`.");
  return serialize_engine(
      {.source = job.file.source(), .settings = {{std::string(kBuildTopic), save_build_options(job.request.options)}}});
}

Ort::Node new_context_node(const Bytes& engine, Ort::ConstNode fused, const std::string& name,
                           const std::string& model_path) {
  const int64_t is_inside = model_path.empty() ? 1 : 0, is_main = 1;
  std::string file_name;
  if (is_inside == 0) {
    // Named by its content, so that it replaces no engine that another compiled model needs.
    const std::filesystem::path path(model_path);
    file_name = format("{}.{}.engine", path.stem().string(), content_key(engine.text()).substr(0, 16));
    AtomicFile file(path.parent_path() / file_name);
    file.write(engine.span());
    file.commit();
  } else if (engine.size() > INT_MAX) {
    fail(ErrorCode::kUnsupported, "an engine of {} does not fit inside a model. Compile to a file, without embedding",
         format_bytes(engine.size()));
  }
  std::vector<Ort::OpAttr> attributes;
  const auto add_text = [&](const char* key, std::string_view text) {
    attributes.emplace_back(key, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING);
  };
  add_text("ep_cache_context", is_inside != 0 ? engine.text() : file_name);
  add_text("source", kProviderName);
  add_text("partition_name", name);
  attributes.emplace_back("embed_mode", &is_inside, 1, ORT_OP_ATTR_INT);
  attributes.emplace_back("main_context", &is_main, 1, ORT_OP_ATTR_INT);
  return {kContextOperator, kContextDomain, name, names_of(fused.GetInputs()), names_of(fused.GetOutputs()),
          attributes};
}

}  // namespace tenon::ort

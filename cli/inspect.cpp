#include <algorithm>

#include "api/open_sizes.h"
#include "base/architecture.h"
#include "compiler/check/record.h"
#include "compiler/quantization_record.h"
#include "console.h"
#include "layers.h"
#include "measure/benchmark.h"
#include "options.h"

namespace tenon::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

struct PlanSummary {
  Plan outline;
  size_t weight_bytes = 0;

  const Program& network() const { return outline.programs.front(); }
};

/// What there is to say of a model or an engine.
struct Summary {
  Signature signature;
  Scales scales = Scales::kReal;
  std::vector<PlanSummary> plans;
  std::optional<BuildOptions> options;
  CheckRecord check;
  std::optional<Preprocessing> preprocessing;
  size_t labels = 0;
  std::optional<bool> softmax;
  // Of a model only.
  std::vector<StepInfo> nodes;
  int64_t weight_bytes = 0;
  std::map<std::string, std::string> metadata;
};

Graphs import_with(const ModelFile& file, const ShapeRanges& shapes) {
  return import_graphs(file, {.options = {.import = {.shapes = shapes}}, .environment = {.notice = notice}});
}

/// Sizes that the model leaves open get an example's range if it has no default for them.
Graphs import_to_show(const ModelFile& file, const ShapeRanges& shapes) {
  try {
    return import_with(file, shapes);
  } catch (const Error& error) {
    const std::set<std::string> open = sizes_without_range(open_inputs(*file.model, {}), shapes);
    if (error.code() != ErrorCode::kInvalidArgument || open.empty()) throw;
    // Most models take multiples of 32, and the rest patches of 14, or few.
    for (const int64_t typical : {256, 224, 32, 1}) {
      ShapeRanges example = shapes;
      for (const std::string& name : open) example[name] = {{1, typical, 4 * typical}};
      try {
        Graphs graphs = import_with(file, example);
        notice(format("the model leaves {} open, shown here within 1..{}. For other sizes, give --shape",
                      join(open, " and ", quote), 4 * typical));
        return graphs;
      } catch (const Error& other) {
        if (other.code() == ErrorCode::kInvalidFile) throw;
      }
    }
    throw;
  }
}

Summary summarize_model(const ModelFile& file, const ShapeRanges& shapes) {
  Graphs graphs = import_to_show(file, shapes);
  for (const std::string& node : graphs.unbounded)
    notice(format("node {} takes a size from data, shown as at most {}. `tenon build` needs --max-size for it",
                  quote(node), kGuessedMaxSize));
  const Graph& graph = graphs.programs.front().graph;
  Summary summary{
      .signature = signature_of(graph), .weight_bytes = weight_bytes(graph), .metadata = std::move(graphs.metadata)};
  for (const Node& node : graph.nodes) summary.nodes.push_back(describe_node(graph, node));
  return summary;
}

/// Reads every section, so that damage anywhere is found.
Summary summarize_engine(const EngineFile& engine) {
  Summary summary;
  for (int index = 0; index < engine.plan_count(); ++index)
    summary.plans.push_back({engine.plan(index), engine.constant_bytes(index)});
  if (engine.has_source()) engine.source();
  summary.check = check_record_in(engine.settings());
  if (!summary.plans.empty()) summary.signature = summary.plans.front().network().signature;
  for (const auto& [topic, text] : engine.settings()) {
    if (topic == kBuildTopic) summary.options = saved_build_options(engine);
    if (topic == kPreprocessingTopic) summary.preprocessing = load_preprocessing(text);
    if (topic == kSoftmaxTopic) summary.softmax = text == "on";
    if (topic == kLabelsTopic) summary.labels = load_labels(text).size();
  }
  return summary;
}

Json port_json(const Port& port) {
  return Json::object({{"name", port.name},
                       {"dtype", name_of(port.dtype)},
                       {"shape", Json::array(typical(port.shape))},
                       {"min_shape", Json::array(port.shape, [](const Dim& dim) { return dim.min(); })},
                       {"max_shape", Json::array(port.shape, [](const Dim& dim) { return dim.max(); })}});
}

Json plan_json(const PlanSummary& plan, bool layers) {
  Json::Members members = {{"arch", plan.outline.arch},
                           {"kernels", plan.network().steps.size()},
                           {"tuned_on", Json::or_null(plan.outline.tuned_on)},
                           {"weight_bytes", plan.weight_bytes},
                           {"scratch_bytes", plan.network().arena_bytes}};
  if (layers) {
    members.emplace_back("layers", Json::array(plan.network().steps, [](const Step& step) {
                           return Json::object(layer_members(step.info));
                         }));
  }
  return Json::object(members);
}

Json check_json(const Summary& summary) {
  const CheckRecord& check = summary.check;
  const bool checked = check.why_not.empty();
  return Json::object({{"checked", checked},
                       {"passed", check.passed()},
                       {"why_not", Json::or_null(check.why_not)},
                       {"gpu", Json::or_null(check.gpu)},
                       {"arch", Json::or_null(check.arch)},
                       {"inputs", Json::or_null(!checked          ? ""
                                                : check.is_seeded ? "seeded"
                                                                  : "given")},
                       {"error", checked ? Json(check.error) : Json()},
                       {"tolerance", checked ? Json(check.tolerance) : Json()},
                       {"widened", Json::array(summary.options.value_or(BuildOptions()).widened)}});
}

void print_summary_json(const ModelFile& file, const Summary& summary, bool layers) {
  Json::Members members = {
      {"kind", file.model ? "model" : "engine"},
      {"timing_only", summary.scales == Scales::kUnrecorded ? Json() : Json(summary.scales == Scales::kMadeUp)},
      {"inputs", Json::array(summary.signature.inputs, port_json)},
      {"outputs", Json::array(summary.signature.outputs, port_json)},
      {"plans", Json::array(summary.plans, [&](const PlanSummary& plan) { return plan_json(plan, layers); })},
      {"preprocessing", summary.preprocessing ? Json::verbatim(save_preprocessing(*summary.preprocessing)) : Json()}};
  if (file.engine) {
    members.insert(members.end(),
                   {{"labels", summary.labels},
                    {"softmax", summary.softmax},
                    {"options", summary.options ? Json::verbatim(save_build_options(*summary.options)) : Json()},
                    {"check", check_json(summary)},
                    {"stripped", !file.engine->has_source()},
                    {"built_by", file.engine->written_by()}});
  } else {
    members.insert(members.end(), {{"weight_bytes", summary.weight_bytes},
                                   {"metadata", Json::object({summary.metadata.begin(), summary.metadata.end()})}});
    if (layers) {
      members.emplace_back(
          "layers", Json::array(summary.nodes, [](const StepInfo& node) { return Json::object(layer_members(node)); }));
    }
  }
  print_line(Json::object(members).text());
}

bool widens_fp8(const PlanSummary& plan, const Summary& summary) {
  const BuildOptions options = summary.options.value_or(BuildOptions());
  const std::optional<Architecture> arch = Architecture::parse(plan.outline.arch);
  if (!arch || arch->capability < 75) return false;
  const bool has_fp8 = std::ranges::any_of(
      plan.network().steps, [](const Step& step) { return step.info.precision == "fp8" && step.info.flops > 0; });
  return (has_fp8 || options.precision == Precision::kFp8) &&
         !target_for(plan.outline.arch, options.kernels).has_native_fp8;
}

void add_engine_rows(const EngineFile& engine, const Summary& summary, Rows& rows) {
  for (const PlanSummary& plan : summary.plans) {
    const std::string& gpu = plan.outline.tuned_on;
    rows.push_back({"Plan", format("{}: {}, {} of weights, {} of scratch, {}", plan.outline.arch,
                                   number_of(plan.network().steps.size(), "kernel"),
                                   format_bytes(static_cast<double>(plan.weight_bytes)),
                                   format_bytes(static_cast<double>(plan.network().arena_bytes)),
                                   gpu.empty() ? "not tuned" : "tuned on " + gpu)});
    rows.push_back({"", "precision " + describe_check(summary.check, plan.outline.arch)});
    if (widens_fp8(plan, summary))
      rows.push_back({"", "fp8 has no native instruction in these kernels: it saves memory, but multiplies as fp16"});
  }
  if (summary.options) {
    const size_t first = rows.size();
    for (const auto& [name, value] : describe_build_options(*summary.options))
      rows.push_back({rows.size() == first ? "Options" : "", format("{} {}", name, value)});
  }
  if (summary.preprocessing) {
    const Preprocessing& preprocessing = *summary.preprocessing;
    for (const std::string_view key : kPreprocessingKeys) {
      const bool by_default = std::ranges::find(preprocessing.defaults, key) != preprocessing.defaults.end();
      rows.push_back({key == kPreprocessingKeys.front() ? "Images" : "",
                      format("{} {}{}", key, format_choice(preprocessing, key), by_default ? " (default)" : "")});
    }
    rows.push_back({"Labels", summary.labels > 0 ? format("{}", summary.labels) : "none"});
    if (summary.softmax) rows.push_back({"Scores", *summary.softmax ? "softmax on" : "softmax off"});
  }
  rows.push_back({"Model", engine.has_source() ? "included" : "stripped"});
  rows.push_back({"Built by", "tenon " + engine.written_by()});
}

void print_layers(const std::string& heading, const Rows& rows) {
  print_line("\n" + printable(heading));
  print_table(rows, "  ");
}

void print_summary(const ModelFile& file, const Summary& summary, bool layers) {
  Rows rows;
  for (const Port& port : summary.signature.inputs) rows.push_back({"Input", port.name + " " + describe(port)});
  for (const Port& port : summary.signature.outputs) rows.push_back({"Output", port.name + " " + describe(port)});
  if (summary.scales == Scales::kMadeUp)
    rows.push_back({"Scales", "made up: it is for timing only, and its results mean nothing"});
  if (summary.scales == Scales::kUnrecorded) rows.push_back({"Scales", std::string(kUnrecordedScalesWarning)});
  if (file.engine) {
    add_engine_rows(*file.engine, summary, rows);
  } else {
    rows.push_back({"Weights", format_bytes(static_cast<double>(summary.weight_bytes))});
    for (const auto& [key, value] : summary.metadata) rows.push_back({"Metadata", key + " " + quote(value)});
  }
  print_table(rows);
  if (!layers) return;
  if (file.model) {
    Rows cells(summary.nodes.size());
    std::ranges::transform(summary.nodes, cells.begin(), layer_cells);
    print_layers("Primitives, before optimisation", cells);
  }
  for (const PlanSummary& plan : summary.plans) {
    Rows cells(plan.network().steps.size());
    std::ranges::transform(plan.network().steps, cells.begin(), layer_cells, &Step::info);
    print_layers("Kernels for " + plan.outline.arch, cells);
  }
}

int inspect(const Arguments& arguments) {
  const ShapeRanges shapes = shapes_from(arguments);
  const ModelFile file = with_plugins(ModelFile::open(*arguments.get("FILE")), build_flags_from(arguments));
  if (file.engine && !shapes.empty())
    wrong_usage("an engine's shapes were settled when it was built; leave --shape out");
  Summary summary = file.model ? summarize_model(file, shapes) : summarize_engine(*file.engine);
  summary.scales = file.model ? scales_of(*file.model) : scales_of(*file.engine);
  (arguments.has("--json") ? print_summary_json : print_summary)(file, summary, arguments.has("--layers"));
  return kDone;
}

}  // namespace

Command inspect_command() {
  return {"inspect",
          "Show the inputs, outputs and plans of a model or an engine",
          {{file_option(),
            {"--layers", "", "List each kernel, or each primitive of a model"},
            shape_option(),
            plugin_option(),
            json_option()}},
          inspect};
}

}  // namespace tenon::cli

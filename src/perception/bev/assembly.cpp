#include "perception/bev/assembly.h"

#include <algorithm>
#include <set>

#include "base/sparse_status.h"
#include "ir/sites.h"
#include "passes/passes.h"
#include "perception/bev/own_stages.h"

namespace tenon {
namespace {

constexpr std::array<std::string_view, 5> kModelStages = {"lidar", "camera", "vtransform", "fuser", "head"};

std::string label_of(DType stored) { return stored == DType::kF32 ? "fp32" : stored == DType::kF16 ? "fp16" : "bf16"; }

/// The type of the operands of the graph's scaled products, if it has any.
std::optional<DType> eight_bit_type(const Graph& graph) {
  for (const Node& node : graph.nodes)
    if (node.scale()) return graph[node.inputs[0]].dtype;
  return std::nullopt;
}

/// These two change a float port's type with a map that only copies. Where the tensor on its other side ends up in that
/// type too, it falls away once the stages are joined.
void retype_input(StageGraph& stage, NamedValue& port, DType dtype) {
  Graph& graph = stage.graph;
  if (graph[port.value].dtype == dtype) return;
  const ValueId outer = graph.add_value(dtype, graph[port.value].shape);
  graph.nodes.insert(graph.nodes.begin(), Node{Map{Expr::input(0, dtype)}, {outer}, {port.value}, {stage.name}});
  port.value = outer;
}

void retype_output(StageGraph& stage, NamedValue& port, DType dtype) {
  const Value inner = stage.graph[port.value];
  if (!is_float(inner.dtype) || inner.dtype == dtype) return;
  Builder builder(stage.graph);
  builder.set_origins({port.name == kKeptVoxels ? "voxelize" : stage.name});
  port.value = builder.add(Map{Expr::input(0, inner.dtype)}, {port.value}, dtype, inner.shape);
}

Precision precision_of(const std::string& stage, const BevAssemblyOptions& options) {
  const auto found = options.stage_precisions.find(stage);
  return found != options.stage_precisions.end() ? found->second : options.build.precision;
}

class Assembler {
 public:
  Assembler(const BevDescription& description, const BevAssemblyOptions& options)
      : options_(options), network_{description, {std::string(kNetworkProgram)}}, builder_(network_.program.graph) {
    for (const Port& port : description.inputs()) wires_[port.name] = builder_.input(port.name, port.dtype, port.shape);
    for (const auto& [stage, precision] : options.stage_precisions)
      if (std::ranges::count(kModelStages, stage) == 0)
        fail(ErrorCode::kInvalidArgument, "a precision was given for the stage {}, but those that take one are {}",
             quote(stage), join(kModelStages, ", "));
  }

  /// What a model's stage takes and gives its tensors in. A widened layer gains nothing from a rounded input.
  DType port_type(const std::string& stage) const {
    return options_.build.widened.empty() ? stored_type(stage) : DType::kF32;
  }

  /// What it keeps them in.
  DType stored_type(const std::string& stage) const {
    const Precision precision = float_precision_of(stage);
    return precision <= Precision::kTf32 ? DType::kF32 : precision == Precision::kBf16 ? DType::kBF16 : DType::kF16;
  }

  void add_own(StageGraph stage) {
    optimize(stage.graph);
    labels_[stage.name] = label_of(stage.graph[stage.graph.outputs.front().value].dtype);
    append(stage);
  }

  /// Leaves `stage` with the types that its ports then have.
  void add_model(StageGraph& stage) {
    for (NamedValue& port : stage.graph.inputs) retype_input(stage, port, builder_.graph()[wires_.at(port.name)].dtype);
    // In 16 bits, a box's place would be up to 4 cm off.
    for (NamedValue& port : stage.graph.outputs)
      retype_output(stage, port, stage.name == "head" && port.name != "heatmap" ? DType::kF32 : port_type(stage.name));
    const BuildOptions build = options_of_stage(stage, options_);
    for (const LayerPrecision& layer : build.layer_precisions) matched_patterns_.insert(layer.pattern);
    if (options_.for_cpu) {
      use_8_bits(stage.graph, Precisions(stage.graph, build.precision, build.layer_precisions));
      optimize(stage.graph);
    } else {
      network_.program.remarks.merge(prepare_network(stage.graph, build));
    }
    labels_[stage.name] = label_for(stage);
    if (stage.name == "lidar") labels_["voxelize"] = label_of(stored_type(stage.name));
    append(stage);
  }

  BevNetwork finish() && {
    check_all_was_used(options_.build);
    builder_.set_origins({"decode"});
    for (const std::string& name : results_) {
      const bool is_always_given = name == kBoxesOutput || name == kPointsLeftOutOutput ||
                                   name == kSparseStatusOutput || name == kActiveSitesOutput;
      if (!is_always_given && !options_.keep_stages) continue;
      const ValueId value = wires_.at(name);
      builder_.output(name, is_float(builder_.graph()[value].dtype) ? builder_.cast(value, DType::kF32) : value);
    }
    simplify_views(builder_.graph());
    verify(builder_.graph());
    for (const std::string_view stage : kBevStageNames)
      network_.description.stages.push_back({std::string(stage), labels_.at(std::string(stage))});
    return std::move(network_);
  }

 private:
  /// Of a stage's layers that are not in 8 bits.
  Precision float_precision_of(const std::string& stage) const {
    if (options_.for_cpu) return Precision::kFp32;
    return is_8_bit(precision_of(stage, options_)) ? Precision::kFp16 : precision_of(stage, options_);
  }

  /// What the stage really multiplies in.
  std::string label_for(const StageGraph& stage) const {
    if (const std::optional<DType> operand = eight_bit_type(stage.graph)) return is_float(*operand) ? "fp8" : "int8";
    const Precision precision = precision_of(stage.name, options_);
    if (is_8_bit(precision) && options_.stage_precisions.contains(stage.name))
      fail(ErrorCode::kInvalidArgument, "no layer of {} can run in {}. Quantise it first, or leave its stage in fp16",
           quote(stage.file), name_of(precision));
    return std::string(name_of(float_precision_of(stage.name)));
  }

  void check_all_was_used(const BuildOptions& build) const {
    if (is_8_bit(build.precision) && !eight_bit_type(network_.program.graph))
      fail(ErrorCode::kInvalidArgument, "no layer of the five models can run in {}. Use models with scales, or fp16",
           name_of(build.precision));
    for (const LayerPrecision& layer : build.layer_precisions)
      if (!matched_patterns_.contains(layer.pattern))
        fail(ErrorCode::kInvalidArgument,
             "the layer precision's pattern {} matches nothing in the five models. Their nodes are named as in "
             "camera/NODE, and * stands for any text",
             quote(layer.pattern));
  }

  void append(const StageGraph& stage) {
    Graph& whole = builder_.graph();
    std::vector<ValueId> ids(stage.graph.values.size(), -1);
    for (const auto& [name, value] : stage.graph.inputs) ids[value] = wires_.at(name);
    const auto renumber = [&](ValueId& id) {
      if (ids[id] < 0) {
        ids[id] = static_cast<ValueId>(whole.values.size());
        whole.values.push_back(stage.graph[id]);
      }
      id = ids[id];
    };
    for (Node node : stage.graph.nodes) {
      std::ranges::for_each(node.inputs, renumber);
      std::ranges::for_each(node.outputs, renumber);
      if (node.origins.empty()) node.origins = {stage.name};
      whole.nodes.push_back(std::move(node));
    }
    for (NamedValue port : stage.graph.outputs) {
      renumber(port.value);
      wires_[port.name] = port.value;
      results_.push_back(port.name);
    }
  }

  const BevAssemblyOptions& options_;
  BevNetwork network_;
  Builder builder_;
  std::map<std::string, ValueId> wires_;  ///< The network's inputs, and the stages' outputs so far.
  std::vector<std::string> results_;      ///< The names of the latter.
  std::map<std::string, std::string> labels_;
  std::set<std::string> matched_patterns_;
};

}  // namespace

BuildOptions options_of_stage(const StageGraph& stage, const BevAssemblyOptions& options) {
  BuildOptions build = options.build;
  build.precision = precision_of(stage.name, options);
  std::erase_if(build.layer_precisions,
                [&](const LayerPrecision& layer) { return !matches_any_node(stage.graph, layer.pattern); });
  return build;
}

StageGraph with_wide_ports(StageGraph stage) {
  for (NamedValue& port : stage.graph.inputs)
    if (is_float(stage.graph[port.value].dtype)) retype_input(stage, port, DType::kF32);
  for (NamedValue& port : stage.graph.outputs) retype_output(stage, port, DType::kF32);
  return stage;
}

BevNetwork assemble_bev_network(BevModels models, const BevAssemblyOptions& options) {
  const BevDescription& network = models.network;
  Assembler assembler(network, options);
  // One branch and then the other, which is the order in which the memory planner lets them run side by side.
  assembler.add_model(models.lidar);
  assembler.add_own(depth_stage(network, assembler.port_type("camera")));
  assembler.add_own(preprocess_stage(network, assembler.port_type("camera")));
  assembler.add_model(models.camera);
  assembler.add_own(pool_stage(network, models.camera, assembler.port_type("vtransform")));
  assembler.add_model(models.vtransform);
  assembler.add_model(models.fuser);
  assembler.add_model(models.head);
  assembler.add_own(decode_stage(network, models.head));
  return std::move(assembler).finish();
}

}  // namespace tenon

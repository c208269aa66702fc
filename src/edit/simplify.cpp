#include <algorithm>
#include <utility>

#include "edit/inference.h"
#include "edit/links.h"
#include "edit/rewrites.h"

namespace tenon::edit {
namespace {

using Integers = std::vector<int64_t>;

/// A constant of up to this many elements is stored, whatever it is made from.
constexpr int64_t kAlwaysStored = 1 << 14;
/// Only constants this small are compared with each other: axes, shapes and scalars.
constexpr int64_t kMostCompared = 16;

/// Random draws differ from run to run, and quantisation nodes tell a runtime where to compute in 8 bits.
bool must_stay(const Node& node) {
  return !node.domain.empty() || !subgraphs_of(node).empty() || node.type.starts_with("Random") ||
         node.type.ends_with("uantizeLinear") || node.is("Multinomial") || node.is("Bernoulli") ||
         (node.is("Dropout") && !node.input(2).empty());
}

/// The same for nodes that compute the same. Empty for a node with an attribute that is not plain.
std::string key_of(const Node& node) {
  const auto counted = [](const std::string& text) { return tenon::format("{}:{}", text.size(), text); };
  std::string key = counted(node.type) + join(node.inputs, "", counted) + ";" +
                    join(node.outputs, "", [](const std::string& name) { return name.empty() ? "-" : "+"; });
  for (const auto& [name, attribute] : node.attributes) {
    key += tenon::format(";{}{}=", counted(name), attribute.index());
    if (const auto* integer = std::get_if<int64_t>(&attribute)) {
      key += std::to_string(*integer);
    } else if (const auto* real = std::get_if<float>(&attribute)) {
      key += tenon::format("{}", *real);
    } else if (const auto* text = std::get_if<std::string>(&attribute)) {
      key += counted(*text);
    } else if (const auto* integers = std::get_if<Integers>(&attribute)) {
      key += join(*integers, ",");
    } else {
      return {};
    }
  }
  return key;
}

/// One walk over the nodes, in which each sees what became of those before it.
class Simplifier {
 public:
  explicit Simplifier(Model& model) : graph_(model.graph), inference_(model, false), names_(graph_), links_(graph_) {}

  void run() {
    for (const Declaration& input : graph_.inputs) inference_.add_value(input);
    for (auto& [name, constant] : graph_.initializers) {
      constant.is_input = false;
      if (constant.foreign_type == 0) merge_constant(name, constant.tensor);
    }
    for (Node& node : std::exchange(graph_.nodes, {})) {
      redirect_reads(node, aliases_);
      const bool is_understood = inference_.try_node(node);
      const auto is_kept = [&](const std::string& name) { return unfoldable_.contains(name); };
      if (must_stay(node) || (!node.is("Shape") && std::ranges::any_of(node.inputs, is_kept)))
        unfoldable_.insert(node.outputs.begin(), node.outputs.end());
      unfoldable_.erase("");
      if (is_understood && !must_stay(node) && vanishes(node)) continue;
      for (const std::string& name : node.outputs) producers_[name] = graph_.nodes.size();
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  const TensorType* type(const std::string& name) const { return inference_.types().find(name); }

  const Node* producer(const std::string& name, std::string_view op) const {
    const auto found = producers_.find(name);
    return found != producers_.end() && graph_.nodes[found->second].is(op) ? &graph_.nodes[found->second] : nullptr;
  }

  bool vanishes(Node& node) {
    if (!std::ranges::all_of(node.outputs, [&](const std::string& name) { return name.empty() || type(name); }))
      return false;
    if (node.is("Reshape")) shorten_reshape(node);
    if (node.is("Transpose")) shorten_transpose(node);
    if (std::ranges::any_of(node.outputs, [&](const std::string& name) { return links_.is_output(name); }))
      return false;
    if (changes_nothing(node)) {
      aliases_[node.output()] = node.input(0);
      return true;
    }
    return fold(node) || merge(node);
  }

  bool fold(const Node& node) {
    int64_t allowed = 0, needed = 0;
    for (const std::string& name : node.inputs)
      if (const Tensor* tensor = graph_.constant(name)) allowed += tensor->count();
    for (const std::string& name : node.outputs) {
      if (name.empty() || unfoldable_.contains(name) || !is_constant(type(name)->shape)) return false;
      needed += product(type(name)->shape).constant();
    }
    if (needed > std::max(allowed, kAlwaysStored)) return false;
    std::vector<Tensor> results;
    for (const std::string& name : node.outputs) {
      std::optional<Tensor> result = inference_.evaluate(name);
      if (!result) return false;
      results.push_back(std::move(*result));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      graph_.initializers[node.outputs[i]] = {results[i]};
      merge_constant(node.outputs[i], results[i]);
    }
    return true;
  }

  void merge_constant(const std::string& name, const Tensor& tensor) {
    if (tensor.count() > kMostCompared || links_.is_output(name)) return;
    std::string key = describe(tensor);
    if (tensor.count() > 0) key.append(reinterpret_cast<const char*>(tensor.data()), tensor.size_bytes());
    const auto [first, is_new] = constants_.emplace(std::move(key), name);
    if (!is_new) aliases_[name] = first->second;
  }

  bool merge(const Node& node) {
    const std::string key = key_of(node);
    if (key.empty()) return false;
    const auto [first, is_new] = computed_.emplace(key, node.outputs);
    for (size_t i = 0; !is_new && i < node.outputs.size(); ++i)
      if (!node.outputs[i].empty()) aliases_[node.outputs[i]] = first->second[i];
    return !is_new;
  }

  bool changes_nothing(const Node& node) const {
    const TensorType *from = type(node.input(0)), *to = type(node.output());
    if (!from || !to || from->dtype != to->dtype || from->shape != to->shape) return false;
    if (node.is("Transpose"))
      return node.find<Integers>("perm") && std::ranges::is_sorted(*node.find<Integers>("perm"));
    if (node.is("Dropout")) return links_.consumers(node.output(1)).empty();
    if (node.is("Concat") || node.is("Split")) return node.inputs.size() == 1 && node.outputs.size() == 1;
    if (node.is("Pad")) {
      const Tensor* pads = graph_.constant(node.input(1));
      return pads && std::ranges::count(to_integers(*pads), 0) == pads->count();
    }
    return node.is("Identity") || node.is("Cast") || node.is("Reshape") || node.is("Flatten") || node.is("Expand");
  }

  /// Transpose(Transpose(x, p), q) -> Transpose(x, p[q]).
  void shorten_transpose(Node& node) const {
    const Node* earlier = producer(node.input(0), "Transpose");
    const Integers *first = earlier ? earlier->find<Integers>("perm") : nullptr, *second = node.find<Integers>("perm");
    if (!first || !second || first->size() != second->size()) return;
    Integers both;
    for (const int64_t axis : *second) {
      if (axis < 0) return;
      both.push_back((*first)[axis]);
    }
    node.attributes["perm"] = both;
    node.inputs = earlier->inputs;
  }

  /// The sizes as a constant, with 0 for one that is the input's and -1 for at most one other that is open.
  static std::optional<Integers> constant_target(const Shape& from, const Shape& to) {
    Integers target;
    for (size_t axis = 0; axis < to.size(); ++axis) {
      if (to[axis].min() <= 0) return std::nullopt;
      const bool is_copied = axis < from.size() && from[axis] == to[axis];
      target.push_back(to[axis].is_constant() ? to[axis].constant() : is_copied ? 0 : -1);
    }
    return std::ranges::count(target, -1) <= 1 ? std::optional(target) : std::nullopt;
  }

  /// Reshape(Reshape(x, a), b) -> Reshape(x, b), and a target computed from shapes -> a constant.
  void shorten_reshape(Node& node) {
    const Node* earlier = producer(node.input(0), "Reshape");
    if (node.inputs.size() != 2 || (!earlier && graph_.constant(node.input(1)))) return;
    for (const std::string& source : {earlier ? earlier->input(0) : node.input(0), node.input(0)}) {
      const std::optional<Integers> target =
          type(source) ? constant_target(type(source)->shape, type(node.output())->shape) : std::nullopt;
      if (!target) continue;
      const Tensor sizes = tensor_from_integers(DType::kI64, {std::ssize(*target)}, *target);
      node.inputs = {source, add_constant(graph_, names_, node.output() + "_shape", {sizes})};
      node.attributes.erase("allowzero");
      return;
    }
  }

  Body& graph_;
  Inference inference_;
  Names names_;
  const Links links_;  ///< Of the graph as it came.
  Renaming aliases_;
  std::unordered_set<std::string> unfoldable_;
  std::unordered_map<std::string, size_t> producers_;
  std::unordered_map<std::string, std::string> constants_;
  std::unordered_map<std::string, std::vector<std::string>> computed_;
};

/// y = Identity(t), for an output y -> t's own node writes y.
void drop_output_identities(Body& graph) {
  const Links links(graph);
  Renaming renaming;
  for (Node& node : graph.nodes)
    if (node.is("Identity") && links.is_output(node.output()) && links.producer(node.input(0)) &&
        !links.is_output(node.input(0)) && renaming.emplace(node.input(0), node.output()).second)
      node.outputs.clear();
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
  rename_values(graph, renaming);
}

}  // namespace

void fold_constants(Model& model) {
  absorb_constant_nodes(model.graph);
  remove_dead_code(model.graph);
  Simplifier(model).run();
  remove_dead_code(model.graph);
  drop_output_identities(model.graph);
}

void simplify(Model& model) {
  fold_constants(model);
  fold_batch_norms(model.graph);
}

}  // namespace tenon::edit

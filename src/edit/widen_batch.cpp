// Where the batch goes in a reshape is a guess: nothing tells a 1 that is the batch from any other. So the result is
// run.
#include <algorithm>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "base/size_faults.h"
#include "cpu/cpu.h"
#include "edit/inference.h"
#include "edit/surgery.h"
#include "onnx/import.h"

namespace tenon::edit {
namespace {

using Integers = std::vector<int64_t>;

/// Where the batch lies in a tensor: in `axis`, which is [outer, batch, inner] if it was merged with others.
struct BatchPlace {
  int axis = 0;
  int64_t outer = 1;

  /// The product of all that lies before the batch.
  int64_t leading(const Integers& shape) const { return element_count(std::span(shape).first(axis)) * outer; }
};
using Places = std::unordered_map<std::string, BatchPlace>;

/// The axis of a reshape's result that holds a batch of `batch`, which follows `leading` elements.
std::optional<BatchPlace> place_in(const Integers& shape, int64_t leading, int64_t batch) {
  int64_t before = 1;
  for (int axis = 0; axis < std::ssize(shape) && before > 0 && leading % before == 0; before *= shape[axis++]) {
    const int64_t through = before * shape[axis];
    if (through % (leading * batch) != 0) continue;
    // A batch of 1 between two axes joins the later one, unless that is the last, which holds features.
    const bool is_last_chance = axis + 2 >= std::ssize(shape) && (axis + 1 == std::ssize(shape) || shape.back() != 1);
    if (through > leading || before == leading || is_last_chance) return BatchPlace{axis, leading / before};
  }
  return std::nullopt;
}

class Widener {
 public:
  Widener(Model& model, const Types& before, int64_t old_batch)
      : graph_(model.graph),
        before_(before),
        old_batch_(old_batch),
        inference_(model, !before.holds_for_all_sizes),
        names_(graph_) {}

  Places run(const NameList& inputs) && {
    for (const Declaration& input : graph_.inputs) inference_.add_value(input);
    for (const std::string& name : inputs) places_[name] = {};
    first_input_ = inputs[0];
    batch_ = shape_of(first_input_)[0];
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const auto batched = std::ranges::find_if(node.inputs, [&](const auto& name) { return places_.contains(name); });
      const std::string source = batched == node.inputs.end() ? "" : *batched;
      if (!source.empty()) mend(node, source);
      inference_.add_node(node);
      for (const std::string& name : node.outputs) locate(name, source);
      graph_.nodes.push_back(std::move(node));
    }
    declare_outputs(graph_, inference_.types());
    return std::move(places_);
  }

 private:
  const Shape& shape_of(const std::string& name) const { return inference_.types().tensors.at(name).shape; }
  Integers old_shape(const std::string& name) const { return typical(before_.tensors.at(name).shape); }

  void locate(const std::string& name, const std::string& source) {
    if (!inference_.types().find(name) || places_.contains(name)) return;
    const Shape& shape = shape_of(name);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (std::ranges::count(symbols_in(shape[axis]), batch_.symbol()) == 0) continue;
      const bool is_carried = !source.empty() && shape_of(source)[places_[source].axis] == shape[axis];
      places_[name] = {axis, is_carried ? places_[source].outer : 1};
      return;
    }
  }

  bool lowers(const Node& node) {
    try {
      inference_.add_node(node);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void mend(Node& node, const std::string& source) {
    const size_t target = node.is("Resize") ? 3 : 1;
    if ((node.is("Reshape") || node.is("Resize") || node.is("Expand")) && source == node.input(0) &&
        !node.input(target).empty())
      return mend_target(node, target);
    if (lowers(node)) return;
    // A class token, a mask or a first state that was repeated for each sample before the export.
    const int axis = places_[source].axis;
    for (std::string& name : node.inputs)
      if (before_.find(name) && !places_.contains(name) && shape_of(name).size() == shape_of(source).size() &&
          shape_of(name)[axis] == old_batch_)
        name = repeat_for_each_sample(name, axis);
  }

  void mend_target(Node& node, size_t target) {
    const Integers from = old_shape(node.input(0)), to = old_shape(node.output());
    std::optional<BatchPlace> place = places_[node.input(0)];
    if (node.is("Reshape")) {
      place = place_in(to, place->leading(from), old_batch_);
    } else {
      place->axis += static_cast<int>(to.size() - from.size());
    }
    if (!place) return;
    places_[node.output()] = *place;
    const int64_t per_sample = to[place->axis] / old_batch_;
    Integers wanted = to;
    wanted[place->axis] = per_sample * batch_.typical();
    if (lowers(node) && typical(shape_of(node.output())) == wanted) return;

    const Shape& old_sizes = before_.tensors.at(node.output()).shape;
    if (node.is("Reshape") && is_constant(old_sizes)) {
      wanted[place->axis] = -1;
      node.inputs[target] = constant(wanted);
      node.attributes.erase("allowzero");
    } else if (old_sizes[place->axis].is_constant() && shape_of(node.input(target)) == Shape{std::ssize(to)}) {
      node.inputs[target] = with_batch(node.input(target), to.size(), place->axis, per_sample);
    }
  }

  std::string constant(const Integers& values) {
    const Tensor tensor = tensor_from_integers(DType::kI64, {std::ssize(values)}, values);
    std::string name = add_constant(graph_, names_, "batch/constant", {tensor});
    inference_.add_constant(name, tensor);
    return name;
  }

  std::string add(Node node) {
    node.outputs = {names_.fresh("batch/" + node.type)};
    inference_.add_node(node);
    return graph_.nodes.emplace_back(std::move(node)).output();
  }

  /// The list of `sizes`, with the one at `axis` replaced by `factor` times the batch.
  std::string with_batch(const std::string& sizes, size_t rank, int axis, int64_t factor) {
    if (batch_value_.empty()) batch_value_ = add({"Gather", {add({"Shape", {first_input_}}), constant({0})}});
    Integers kept(rank, 1), added(rank, 0);
    kept[axis] = 0;
    added[axis] = factor;
    return add({"Add", {add({"Mul", {sizes, constant(kept)}}), add({"Mul", {batch_value_, constant(added)}})}});
  }

  std::string repeat_for_each_sample(std::string name, int axis) {
    const size_t rank = shape_of(name).size();
    if (old_batch_ > 1) name = add({"Gather", {name, constant({0})}, {}, {{"axis", int64_t{axis}}}});
    return add({"Expand", {name, with_batch(constant(Integers(rank, 1)), rank, axis, 1)}});
  }

  Body& graph_;
  const Types& before_;
  const int64_t old_batch_;
  Inference inference_;
  Names names_;
  Places places_;
  std::string first_input_, batch_value_;
  Dim batch_;
};

/// Two batches as one.
Tensor stack(const Tensor& first, const Tensor& second, const BatchPlace& place) {
  Integers shape = first.shape();
  const int64_t runs = place.leading(shape);
  shape[place.axis] *= 2;
  Tensor both(first.dtype(), shape);
  if (first.count() == 0 || first.shape() != second.shape()) return both;
  const size_t bytes = first.size_bytes() / runs;
  for (int64_t run = 0; run < runs; ++run) {
    std::memcpy(both.data() + 2 * run * bytes, first.data() + run * bytes, bytes);
    std::memcpy(both.data() + (2 * run + 1) * bytes, second.data() + run * bytes, bytes);
  }
  return both;
}

TensorMap run_on_cpu(const Model& model, const TensorMap& inputs) {
  return cpu::run(import_model(model, {.known_inputs = inputs}).graph, inputs);
}

void require_same_results(const Model& narrow, const Model& wide, const Types& types, const Places& places) {
  TensorMap first, second, both;
  uint64_t seed = 0;
  for (const Declaration& input : narrow.graph.inputs) {
    const std::string& name = input.name;
    const TensorType& type = types.tensors.at(name);
    const auto draw = [&] { return random_tensor(type.dtype, typical(type.shape), ++seed, 0, 1); };
    first[name] = second[name] = both[name] = draw();
    if (!places.contains(name)) continue;
    second[name] = draw();
    both[name] = stack(first[name], second[name], {});
  }
  first = run_on_cpu(narrow, first);
  second = run_on_cpu(narrow, second);
  for (const auto& [name, actual] : run_on_cpu(wide, both)) {
    const auto place = places.find(name);
    // Room for sums in another order, and for the roundings that these flip in 16 bits.
    const double tolerance = size_of(actual.dtype()) == 2 ? 1e-2 : 1e-4;
    const double error = place == places.end()
                             ? std::max(relative_error(actual, first[name]), relative_error(actual, second[name]))
                             : relative_error(actual, stack(first[name], second[name], place->second));
    if (error > tolerance)
      fail(ErrorCode::kInvalidArgument, "in a larger batch, the samples would not keep their own results in output {}",
           quote(name));
  }
}

}  // namespace

void widen_batch(Model& model, const NameList& inputs, const std::string& size_name) {
  const Model narrow = model;
  try {
    const Types before = infer_types(narrow);
    if (!before.failures.empty()) fail(ErrorCode::kUnsupported, "{}", before.failures.front());
    const int64_t old_batch = before.tensors.at(inputs[0]).shape[0].constant();
    if (old_batch == 0) fail(ErrorCode::kInvalidArgument, "it is 0");
    for (Declaration& input : model.graph.inputs)
      if (std::ranges::count(inputs, input.name) > 0) input.shape->front() = {std::nullopt, size_name};
    forget_shapes(model.graph);
    const Places places = Widener(model, before, old_batch).run(inputs);
    remove_dead_code(model.graph);
    require_same_results(narrow, model, before, places);
  } catch (const Error& error) {
    fail(error.code(), "the batch cannot be changed: {}. Export the model with a dynamic batch", error.what());
  }
}

}  // namespace tenon::edit

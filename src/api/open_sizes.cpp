#include "api/open_sizes.h"

#include <algorithm>
#include <bit>

#include "onnx/model.h"

namespace tenon {
namespace {

/// Up to these, a range costs too little memory to be worth building again for.
constexpr int64_t kLeastTopOfBatch = 8;
constexpr int64_t kLeastTopOfLength = 64;
/// How far the only size that changes grows when it passes its range, as a length does token by token. Several sizes
/// multiply, so they only double.
constexpr int64_t kGrowth = 4;

/// What the calls so far have shown of the axes of one name.
struct SizeHistory {
  int64_t size = 0;  ///< In this call.
  int64_t least = std::numeric_limits<int64_t>::max();
  int64_t most = 0;
  int64_t typical = 0;  ///< In the newest network.
  bool is_batch = false;
  bool had_range = false;
  bool will_change = false;

  bool has_changed() const { return will_change || least < size || most > size; }
};

/// As the import calls it.
std::string size_name(const OpenInput& input, size_t axis) {
  const bool has_name = input.axes && axis < input.axes->size() && !(*input.axes)[axis].name.empty();
  return has_name ? (*input.axes)[axis].name : format("{}[{}]", input.name, axis);
}

using RangeRule = std::function<DimRange(const SizeHistory&)>;

class SizeHistories {
 public:
  SizeHistories(std::span<const OpenInput> inputs, std::span<const Signature* const> built, const InputShapes& shapes,
                bool will_change)
      : inputs_(inputs), shapes_(shapes), will_change_(will_change) {
    for (size_t input = 0; input < inputs.size(); ++input)
      for (size_t axis = 0; axis < shapes[input].size(); ++axis) record(input, axis, built);
  }

  int64_t changed() const {
    return std::ranges::count_if(sizes_, [](const auto& entry) { return entry.second.has_changed(); });
  }

  /// With the rule's range for each size that has changed.
  ShapeRanges ranges(const RangeRule& rule) const {
    ShapeRanges ranges;
    for (size_t input = 0; input < inputs_.size(); ++input) {
      std::vector<DimRange>& shape = ranges[inputs_[input].name];
      for (size_t axis = 0; axis < shapes_[input].size(); ++axis) {
        const int64_t size = shapes_[input][axis];
        const SizeHistory& history = sizes_.at(size_name(inputs_[input], axis));
        shape.push_back(history.has_changed() && history.size == size ? rule(history) : DimRange{size, size, size});
      }
    }
    return ranges;
  }

 private:
  void record(size_t input, size_t axis, std::span<const Signature* const> built) {
    SizeHistory& history = sizes_[size_name(inputs_[input], axis)];
    history.size = shapes_[input][axis];
    history.is_batch |= axis == 0;
    const auto& axes = inputs_[input].axes;
    history.will_change = will_change_ && axes && axis < axes->size() && !(*axes)[axis].size;
    for (const Signature* signature : built) {
      const Shape& shape = signature->inputs[input].shape;
      if (shape.size() != shapes_[input].size()) continue;
      history.least = std::min(history.least, shape[axis].min());
      history.most = std::max(history.most, shape[axis].max());
      history.had_range |= !shape[axis].is_constant();
      if (signature == built.front()) history.typical = shape[axis].typical();
    }
  }

  std::span<const OpenInput> inputs_;
  const InputShapes& shapes_;
  const bool will_change_;
  std::map<std::string, SizeHistory> sizes_;
};

DimRange tight_range(const SizeHistory& history) {
  return {std::min({int64_t{1}, history.least, history.size}), history.size, std::max(history.most, history.size)};
}

DimRange roomy_range(const SizeHistory& history, bool changes_alone) {
  DimRange range = tight_range(history);
  if (changes_alone && history.had_range && history.size > history.most)
    range.max = std::max(range.max, kGrowth * history.most);
  const auto top = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(range.max)));
  range.max = std::max(top, history.is_batch ? kLeastTopOfBatch : kLeastTopOfLength);
  return range;
}

}  // namespace

std::vector<OpenInput> open_inputs(const SourceModel& model, const PortTypes& types) {
  std::vector<OpenInput> inputs;
  for (const onnx::Declaration& declared : onnx::declared_inputs(model)) {
    const std::optional<DType> dtype = dtype_from_number(declared.element_type);
    if (!dtype)
      fail(ErrorCode::kUnsupported, "the input {} has an element type that Tenon lacks", quote(declared.name));
    const auto changed = types.find(types.contains(declared.name) ? declared.name : "");
    OpenInput& input = inputs.emplace_back(
        OpenInput{declared.name, changed != types.end() && is_float(*dtype) ? changed->second : *dtype});
    if (!declared.shape) continue;
    input.axes.emplace();
    for (const onnx::Extent& dim : *declared.shape)
      input.axes->push_back({dim.size, onnx::is_size_name(dim.name) ? dim.name : ""});
  }
  return inputs;
}

bool has_open_size(std::span<const OpenInput> inputs, size_t first_axis) {
  return std::ranges::any_of(inputs, [&](const OpenInput& input) {
    if (!input.axes) return true;
    for (size_t axis = first_axis; axis < input.axes->size(); ++axis)
      if (!(*input.axes)[axis].size) return true;
    return false;
  });
}

std::set<std::string> sizes_without_range(std::span<const OpenInput> inputs, const ShapeRanges& shapes) {
  std::set<std::string> open, settled;
  for (const OpenInput& input : inputs) {
    for (size_t axis = 0; input.axes && axis < input.axes->size(); ++axis)
      if (!(*input.axes)[axis].size)
        (axis == 0 || shapes.contains(input.name) ? settled : open).insert(size_name(input, axis));
  }
  std::erase_if(open, [&](const std::string& name) { return settled.contains(name) || shapes.contains(name); });
  return open;
}

bool takes_shapes(const Signature& signature, std::span<const std::vector<int64_t>> shapes) {
  try {
    bind_symbols(signature, shapes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool covers(const Signature& wide, const Signature& narrow) {
  return std::ranges::all_of(std::array{&Dim::min, &Dim::typical, &Dim::max}, [&](auto size_of_dim) {
    InputShapes shapes;
    for (const Port& port : narrow.inputs)
      std::ranges::transform(port.shape, std::back_inserter(shapes.emplace_back()), size_of_dim);
    return takes_shapes(wide, shapes);
  });
}

std::vector<ShapeRanges> ranges_to_try(std::span<const OpenInput> inputs, std::span<const Signature* const> built,
                                       const InputShapes& shapes, bool will_change) {
  const SizeHistories histories(inputs, built, shapes, will_change);
  const auto roomy = [&](const SizeHistory& history) { return roomy_range(history, histories.changed() == 1); };
  const auto exact = [](const SizeHistory& history) { return DimRange{history.size, history.size, history.size}; };
  // A data set's last batch is short, and no guide to what the kernels should suit.
  const auto for_full_batches = [&](const SizeHistory& history) {
    DimRange range = roomy(history);
    if (history.is_batch) range.typical = std::max(range.typical, history.typical);
    return range;
  };
  // Not every model's sizes can be worked out over a range, but nearly every model's batch can.
  const auto batch_alone = [&](const SizeHistory& history) {
    return history.is_batch ? roomy(history) : exact(history);
  };
  std::vector<ShapeRanges> choices;
  for (const RangeRule& rule :
       std::initializer_list<RangeRule>{for_full_batches, roomy, tight_range, batch_alone, exact})
    if (ShapeRanges ranges = histories.ranges(rule); std::ranges::count(choices, ranges) == 0)
      choices.push_back(std::move(ranges));
  return choices;
}

}  // namespace tenon

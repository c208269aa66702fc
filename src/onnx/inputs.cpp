#include "onnx/inputs.h"

#include <algorithm>
#include <cctype>

namespace tenon::onnx {
namespace {

/// The name of a first axis that the model fixes at 1 and the options widen.
constexpr const char* kBatch = "batch";

std::string to_flag(const DimRange& range) {
  if (range.min == range.max) return std::to_string(range.min);
  return tenon::format("{}..{}..{}", range.min, range.typical, range.max);
}

/// The flag as it would be typed into a shell.
std::string shape_flag(const std::string& input, const std::string& sizes) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("_.:/-").find(c) != std::string::npos;
  };
  if (std::all_of(input.begin(), input.end(), is_plain)) return tenon::format("--shape {}={}", input, sizes);
  std::string escaped;
  for (const char c : printable(input)) escaped += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return tenon::format("--shape '{}={}'", escaped, sizes);
}

std::string axis_name(const Declaration& input, size_t axis) {
  const std::string name = input.shape ? (*input.shape)[axis].name : "";
  return is_size_name(name) ? name : tenon::format("{}[{}]", input.name, axis);
}

Dim new_size(Builder& builder, const std::string& name, const DimRange& range, int64_t step) {
  const std::string label = step == 1 ? name : tenon::format("floor({}/{})", name, step);
  return builder.symbol(label, range.min / step, range.typical / step, range.max / step) * step + range.typical % step;
}

class Settler {
 public:
  Settler(const std::vector<Declaration>& inputs, const ImportOptions& options) : options_(options) {
    for (const Declaration& input : inputs) inputs_.push_back(&input);
    for (const auto& [name, ranges] : options.shapes)
      if (!names_a_size(name)) check_name(name);
    for (const auto& [name, tensor] : options.known_inputs) check_name(name);
  }

  std::vector<SettledInput> settle(std::vector<std::string>& notices) {
    for (const auto& [name, ranges] : options_.shapes)
      if (names_a_size(name)) take_size(name, ranges);
    for (const Declaration* input : inputs_)
      if (const auto found = options_.shapes.find(input->name); found != options_.shapes.end())
        take(*input, found->second, false);
    for (const Declaration* input : inputs_) {
      const auto found = options_.known_inputs.find(input->name);
      if (found == options_.known_inputs.end()) continue;
      std::vector<DimRange> ranges;
      for (const int64_t size : found->second.shape()) ranges.push_back({size, size, size});
      take(*input, ranges, true);
    }
    for (const Declaration* input : inputs_) default_batch(*input, notices);
    require_every_size();
    std::vector<SettledInput> settled;
    settled.reserve(inputs_.size());
    for (const Declaration* input : inputs_) settled.push_back(finish(*input));
    return settled;
  }

 private:
  struct Given {
    DimRange range;
    std::string input;  ///< Empty if it was given by its own name.
    bool by_tensor = false;
  };

  bool names_an_input(const std::string& name) const {
    return std::ranges::any_of(inputs_, [&](const Declaration* input) { return input->name == name; });
  }

  std::set<std::string> open_sizes() const {
    std::set<std::string> names;
    for (const Declaration* input : inputs_)
      for (size_t axis = 0; input->shape && axis < input->shape->size(); ++axis)
        if (!(*input->shape)[axis].size) names.insert(axis_name(*input, axis));
    return names;
  }

  bool names_a_size(const std::string& name) const { return !names_an_input(name) && open_sizes().contains(name); }

  void check_name(const std::string& name) const {
    if (names_an_input(name)) return;
    const std::set<std::string> sizes = open_sizes();
    fail(ErrorCode::kInvalidArgument, "the model has no input named {}. Its inputs are: {}{}", quote(name),
         inputs_.empty() ? "none" : join(inputs_, ", ", [](const Declaration* input) { return quote(input->name); }),
         sizes.empty() ? "" : ". The sizes that it leaves open are: " + join(sizes, ", ", quote));
  }

  void take_size(const std::string& name, const std::vector<DimRange>& ranges) {
    // Python's (min, typical, max) arrives as the shape that it also looks like.
    const bool is_tuple = !ranges.empty() && ranges.size() <= 3 && std::ranges::is_sorted(ranges, {}, &DimRange::min) &&
                          std::ranges::all_of(ranges, [](const DimRange& range) { return range.min == range.max; });
    if (ranges.size() != 1 && !is_tuple)
      fail(ErrorCode::kInvalidArgument, "{} is one size, but was given {}. Give a size or a range, as in {}",
           quote(name), join(ranges, "x", to_flag), shape_flag(name, "1..8..64"));
    record(name, {{ranges.front().min, ranges[ranges.size() / 2].typical, ranges.back().max}});
  }

  void take(const Declaration& input, const std::vector<DimRange>& ranges, bool by_tensor) {
    const std::string given = join(ranges, "x", to_flag);
    const size_t rank = ranks_.emplace(input.name, input.shape ? input.shape->size() : ranges.size()).first->second;
    if (ranges.size() != rank)
      fail(ErrorCode::kInvalidArgument, "input {} has {} axes{}, but the shape given for it, [{}], has {}",
           quote(input.name), rank, input.shape ? ", " + describe_shape(*input.shape) : "", join(ranges, ", ", to_flag),
           ranges.size());
    for (size_t axis = 0; axis < rank; ++axis) {
      const DimRange& range = ranges[axis];
      if (range.min < 0 || range.min > range.typical || range.typical > range.max)
        fail(ErrorCode::kInvalidArgument, "input {}: the range {}..{}..{} is not in the order min..typical..max",
             quote(input.name), range.min, range.typical, range.max);
      const std::optional<int64_t> fixed = input.shape ? (*input.shape)[axis].size : std::nullopt;
      if (fixed && range.min == *fixed && range.max == *fixed) continue;
      const bool can_widen = axis == 0 && fixed == 1 && range.min >= 1;
      if (can_widen && by_tensor && !widened_.contains(input.name))
        fail(ErrorCode::kInvalidArgument,
             "input {} has the shape {} in the model, but {} was given. To widen its batch, give {}", quote(input.name),
             describe_shape(*input.shape), given, shape_flag(input.name, given));
      if (fixed && !can_widen)
        fail(ErrorCode::kInvalidArgument,
             "input {} has the shape {} in the model, but {} was given. Use the model's size for axis {}, or export "
             "the model with that axis dynamic",
             quote(input.name), describe_shape(*input.shape), given, axis);
      if (fixed) widened_.insert(input.name);
      record(fixed ? kBatch : axis_name(input, axis), {range, input.name, by_tensor});
    }
  }

  void record(const std::string& name, const Given& next) {
    const auto origin = [](const Given& given) {
      if (given.input.empty()) return std::string("--shape that names it");
      return tenon::format("{} for input {}", given.by_tensor ? "tensor" : "--shape", quote(given.input));
    };
    const DimRange& range = given_.emplace(name, next).first->second.range;
    if (range == next.range || (next.by_tensor && range.min <= next.range.min && next.range.max <= range.max)) return;
    fail(ErrorCode::kInvalidArgument, "the dimension {} is {} in the {}, but {} in the {}. Make them agree",
         quote(name), to_flag(range), origin(given_.at(name)), to_flag(next.range), origin(next));
  }

  void default_batch(const Declaration& input, std::vector<std::string>& notices) {
    if (!input.shape || input.shape->empty() || input.shape->front().size) return;
    if (!given_.emplace(axis_name(input, 0), Given{.input = input.name}).second) return;
    notices.push_back(tenon::format("input {} has a dynamic batch, taken as 1. For other sizes, give {}",
                                    quote(input.name), shape_flag(input.name, example(input, "1..8..64"))));
  }

  /// The input's sizes as a flag's value, with N for each one that is unknown.
  std::string example(const Declaration& input, const std::string& batch = {}) const {
    if (!input.shape) return "NxN...";
    std::vector<std::string> sizes;
    for (size_t axis = 0; axis < input.shape->size(); ++axis) {
      const std::optional<int64_t>& fixed = (*input.shape)[axis].size;
      const auto found = given_.find(axis_name(input, axis));
      sizes.push_back(fixed ? std::to_string(*fixed) : found == given_.end() ? "N" : to_flag(found->second.range));
    }
    if (!batch.empty()) sizes[0] = batch;
    return join(sizes, "x");
  }

  void require_every_size() const {
    std::vector<std::string> described, flags;
    for (const Declaration* input : inputs_) {
      if (input->element_type == 0 && !input->shape)
        fail(ErrorCode::kUnsupported, "input {} is not a tensor. Export the model with tensors as its inputs",
             quote(input->name));
      if (ranks_.contains(input->name) || example(*input).find('N') == std::string::npos) continue;
      described.push_back(quote(input->name) + " " +
                          (input->shape ? describe_shape(*input->shape) : "of unknown rank"));
      flags.push_back(shape_flag(input->name, example(*input)));
    }
    if (!flags.empty())
      fail(ErrorCode::kInvalidArgument,
           "the model leaves sizes open in input {}. Give {} with a size, or a range min..typical..max, for each N",
           join(described, " and "), join(flags, " "));
  }

  /// An open first axis with no name of its own, and with the range of a batch that is being widened.
  bool follows_widened_batch(const Declaration& input) const {
    const std::string name = axis_name(input, 0);
    return !widened_.empty() && name == input.name + "[0]" && given_.at(name).range == given_.at(kBatch).range;
  }

  SettledInput finish(const Declaration& input) const {
    SettledInput settled{input.name};
    try {
      settled.dtype = to_dtype(input.element_type);
    } catch (const Error& error) {
      fail(error.code(), "input {}: {}", quote(input.name), error.what());
    }
    const size_t rank = input.shape ? input.shape->size() : ranks_.at(input.name);
    for (size_t axis = 0; axis < rank; ++axis) {
      const std::optional<int64_t> fixed = input.shape ? (*input.shape)[axis].size : std::nullopt;
      if (axis == 0 && (widened_.contains(input.name) || (!fixed && follows_widened_batch(input)))) {
        settled.axes.push_back({given_.at(kBatch).range, kBatch, true});
      } else if (fixed) {
        settled.axes.push_back({{*fixed, *fixed, *fixed}});
      } else {
        const std::string name = axis_name(input, axis);
        settled.axes.push_back({given_.at(name).range, name});
      }
    }
    return settled;
  }

  const ImportOptions& options_;
  std::vector<const Declaration*> inputs_;
  std::map<std::string, Given> given_;  ///< By the dimension's name.
  std::map<std::string, size_t> ranks_;
  std::set<std::string> widened_;
};

}  // namespace

std::vector<SettledInput> settle_inputs(const std::vector<Declaration>& inputs, const ImportOptions& options,
                                        std::vector<std::string>& notices) {
  return Settler(inputs, options).settle(notices);
}

void declare_inputs(Builder& builder, const std::vector<SettledInput>& inputs) {
  std::map<std::string, Dim> symbols;
  for (const SettledInput& input : inputs) {
    Shape shape;
    for (const auto& [range, name, widened, step] : input.axes) {
      if (range.min != range.max && !symbols.contains(name)) symbols[name] = new_size(builder, name, range, step);
      shape.push_back(range.min == range.max ? Dim(range.min) : symbols[name]);
    }
    try {
      builder.input(input.name, input.dtype, shape);
    } catch (const Error& error) {
      fail(error.code(), "input {}: {}", quote(input.name), error.what());
    }
  }
}

}  // namespace tenon::onnx

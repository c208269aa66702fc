// Samples from .npz and .npy files.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "io/numpy_file.h"
#include "io/text.h"
#include "onnx/model.h"
#include "quantize/sample_kinds.h"

namespace tenon {
namespace {

using onnx::Declaration;

constexpr std::string_view kCure = "Save the arrays as the model takes them.";

std::string describe(const Declaration& input) {
  return format("{}{}", name_of(onnx::to_dtype(input.element_type)),
                input.shape ? onnx::describe_shape(*input.shape) : "[...]");
}

bool fits(std::span<const int64_t> sizes, std::span<const onnx::Extent> dims) {
  return std::ranges::equal(sizes, dims,
                            [](int64_t size, const onnx::Extent& dim) { return dim.size.value_or(size) == size; });
}

bool is_named_as_batch(const onnx::Extent& dim) {
  const std::string name = lower_case(dim.name);
  return name.find("batch") != std::string::npos || name == "b" || name == "bs";
}

/// `array` with a first axis that counts samples, each of which fits `input`.
std::optional<Tensor> as_stack(const Tensor& array, const Declaration& input, bool is_only_file) {
  std::vector<int64_t> shape = array.shape();
  const auto stack_of = [&](int64_t count) {
    shape.insert(shape.begin(), count);
    return array.reshaped(shape);
  };
  if (!input.shape) return stack_of(1);
  const std::span<const onnx::Extent> dims = *input.shape;
  if (shape.size() == dims.size() + 1 && fits(std::span(shape).subspan(1), dims)) return array;
  if (dims.empty()) return shape.empty() ? std::optional(stack_of(1)) : std::nullopt;
  if (shape.size() + 1 == dims.size()) shape.insert(shape.begin(), 1);
  if (shape.size() != dims.size() || !fits(std::span(shape).subspan(1), dims.subspan(1))) return std::nullopt;
  // A first axis of any length may count points or tokens, which belong together.
  const int64_t rows = dims[0].size.value_or(is_only_file || is_named_as_batch(dims[0]) ? 1 : shape[0]);
  if (rows == 0 || shape[0] % rows != 0) return std::nullopt;
  return stack_of(std::exchange(shape[0], rows) / rows);
}

/// The inputs of the samples in one file, each along a first axis of `count`, or of 1 if all samples share it.
struct Stack {
  TensorMap arrays;
  int64_t count = 1;

  TensorMap sample(int64_t index) const {
    TensorMap inputs;
    for (const auto& [name, array] : arrays) {
      Tensor one = Tensor::uninitialized(array.dtype(), {array.shape().begin() + 1, array.shape().end()});
      std::memcpy(one.data(), array.data() + index % array.shape()[0] * one.size_bytes(), one.size_bytes());
      inputs.emplace(name, std::move(one));
    }
    return inputs;
  }
};

class StackReader {
 public:
  StackReader(const SourceModel& model, bool is_only_file) : is_only_file_(is_only_file) {
    inputs_ = onnx::declared_inputs(model);
    if (inputs_.empty()) fail(ErrorCode::kInvalidArgument, "{} has no inputs to take samples", quote(model.name));
  }

  const std::vector<Declaration>& inputs() const { return inputs_; }

  /// Valid until the next call.
  const Stack& read(const std::string& path) {
    if (path == path_) return stack_;
    path_.clear();
    stack_ = {};
    const TensorMap arrays = lower_case(path).ends_with(".npy") ? TensorMap{{"", read_npy(path)}} : read_npz(path);
    for (const Declaration& input : inputs_) add(input, array_for(input, arrays, path), path);
    path_ = path;
    return stack_;
  }

 private:
  const Tensor& array_for(const Declaration& input, const TensorMap& arrays, const std::string& path) const {
    if (const auto found = arrays.find(input.name); found != arrays.end()) return found->second;
    if (inputs_.size() == 1 && arrays.size() == 1) return arrays.begin()->second;
    fail(ErrorCode::kInvalidArgument, "{} has no array named {}. Save each sample as an .npz file with the arrays {}.",
         quote(path), quote(input.name), join(inputs_, ", ", [](const Declaration& each) { return quote(each.name); }));
  }

  void add(const Declaration& input, const Tensor& array, const std::string& path) {
    const DType dtype = onnx::to_dtype(input.element_type);
    const std::optional<Tensor> stack = array.count() > 0 ? as_stack(array, input, is_only_file_) : std::nullopt;
    // Bytes given for floats are most likely pixels that nobody has scaled yet.
    if (!stack || is_float(array.dtype()) != is_float(dtype)) {
      fail(ErrorCode::kInvalidArgument, "{} holds {} for the input {}, which is {}. {}", quote(path),
           tenon::describe(array), quote(input.name), describe(input), kCure);
    }
    const int64_t count = stack->shape()[0];
    if (count != 1 && stack_.count != 1 && count != stack_.count) {
      fail(ErrorCode::kInvalidArgument, "{} holds {} samples of the input {}, but {} of another. {}", quote(path),
           count, quote(input.name), stack_.count, kCure);
    }
    stack_.count = std::max(stack_.count, count);
    stack_.arrays.emplace(input.name, convert(*stack, dtype));
  }

  std::vector<Declaration> inputs_;
  bool is_only_file_;
  std::string path_;
  Stack stack_;
};

/// What the samples have in common. Looking at all of them first makes a bad one cost no calibration.
class Survey {
 public:
  void add(const Sample& sample) {
    for (const auto& [name, tensor] : sample.read()) {
      const std::vector<double> values = to_doubles(tensor);
      // An additive mask holds minus infinity.
      if (const auto bad = std::ranges::find_if(values, [](double x) { return std::isnan(x) || x == HUGE_VAL; });
          bad != values.end()) {
        fail(ErrorCode::kInvalidArgument, "{} holds {} in the input {}. Repair that sample, or remove it.", sample.name,
             std::isnan(*bad) ? "NaN" : "an infinity", quote(name));
      }
      has_signal_ = has_signal_ || std::ranges::any_of(values, [](double x) { return x != 0; });
      widen(shapes_[name], tensor, sample);
    }
  }

  ImportOptions finish(const std::vector<Declaration>& inputs) {
    if (!has_signal_) {
      fail(ErrorCode::kInvalidArgument, "the input {} is always zero in the samples. Calibrate on real data.",
           quote(inputs.front().name));
    }
    return {.shapes = std::move(shapes_)};
  }

 private:
  static void widen(std::vector<DimRange>& ranges, const Tensor& tensor, const Sample& sample) {
    if (ranges.empty())
      for (const int64_t size : tensor.shape()) ranges.push_back({size, size, size});
    if (std::ssize(ranges) != tensor.rank()) {
      fail(ErrorCode::kInvalidArgument, "{} holds {}, but earlier samples have {} axes. {}", sample.name,
           tenon::describe(tensor), ranges.size(), kCure);
    }
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      ranges[axis].min = std::min(ranges[axis].min, tensor.shape()[axis]);
      ranges[axis].max = std::max(ranges[axis].max, tensor.shape()[axis]);
    }
  }

  std::map<std::string, std::vector<DimRange>> shapes_;
  bool has_signal_ = false;
};

}  // namespace

Samples array_samples(const std::vector<std::string>& paths, const SourceModel& model, const SampleOptions& options) {
  const auto reader = std::make_shared<StackReader>(model, paths.size() == 1);
  const std::vector<std::string> files = spread_of(paths, options.most);
  std::vector<int64_t> counts;
  counts.reserve(files.size());
  int64_t total = 0;
  for (const std::string& path : files) total += counts.emplace_back(reader->read(path).count);
  announce_spread(std::max<size_t>(total, paths.size()), options);

  Samples samples;
  Survey survey;
  const int64_t wanted = std::min<int64_t>(total, options.most);
  int64_t first = 0;
  for (size_t i = 0, file = 0; std::cmp_less(i, wanted); ++i) {
    const int64_t place = static_cast<int64_t>(i) * total / wanted;
    while (place >= first + counts[file]) first += counts[file++];
    const int64_t index = place - first;
    const std::string& path = files[file];
    samples.items.push_back({counts[file] == 1 ? quote(path) : format("sample {} of {}", index, quote(path)),
                             [reader, path, index] { return reader->read(path).sample(index); }});
    survey.add(samples.items.back());
  }
  samples.import = survey.finish(reader->inputs());
  return samples;
}

}  // namespace tenon

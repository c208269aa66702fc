#include "trtexec/shapes.h"

#include <algorithm>

#include "base/open_file.h"
#include "compiler/check/trial_inputs.h"
#include "onnx/model.h"
#include "trtexec/values.h"

namespace tenon::trtexec {
namespace {

using Ranges = std::vector<DimRange>;

std::optional<Ranges> ranges_in(const ShapeProfile& profile, const std::string& input) {
  const std::vector<int64_t>*least = find_value(profile.min, input), *typical = find_value(profile.opt, input),
        *most = find_value(profile.max, input);
  if (!least && !typical && !most) return std::nullopt;
  if (!least && !most) least = most = typical;
  if (!least || !typical || !most) {
    fail(ErrorCode::kInvalidArgument,
         "give {} in all of --minShapes, --optShapes and --maxShapes, or in --optShapes alone", quote(input));
  }
  Ranges ranges;
  const bool same_rank = least->size() == typical->size() && most->size() == typical->size();
  for (size_t axis = 0; same_rank && axis < typical->size(); ++axis)
    ranges.push_back({(*least)[axis], (*typical)[axis], (*most)[axis]});
  if (!same_rank || std::ranges::any_of(ranges, [](DimRange r) { return r.min > r.typical || r.typical > r.max; })) {
    fail(ErrorCode::kInvalidArgument,
         "the shapes of {} must have one rank and rise from min to max, but are {}, {} and {}", quote(input),
         join(*least, "x"), join(*typical, "x"), join(*most, "x"));
  }
  return ranges;
}

std::optional<Ranges> given_ranges(const Options& options, const std::string& input) {
  const auto chosen = options.profiles.find(options.profile_to_run);
  std::optional<Ranges> all = chosen == options.profiles.end() ? std::nullopt : ranges_in(chosen->second, input);
  for (const auto& [number, profile] : options.profiles) {
    const std::optional<Ranges> ranges = ranges_in(profile, input);
    if (!ranges) continue;
    if (!all) all = ranges;
    if (all->size() != ranges->size())
      fail(ErrorCode::kInvalidArgument, "the profiles give {} two ranks", quote(input));
    for (size_t axis = 0; axis < ranges->size(); ++axis) {
      (*all)[axis].min = std::min((*all)[axis].min, (*ranges)[axis].min);
      (*all)[axis].max = std::max((*all)[axis].max, (*ranges)[axis].max);
    }
  }
  return all ? all : ranges_in({.opt = options.shapes}, input);
}

void check_names(const Options& options, const std::vector<std::string>& inputs) {
  for (const auto& [pattern, shape] : options.shapes) require_input("shapes", pattern, inputs);
  for (const auto& [number, profile] : options.profiles)
    for (const auto& [flag, list] :
         {std::pair{"minShapes", &profile.min}, {"optShapes", &profile.opt}, {"maxShapes", &profile.max}})
      for (const auto& [pattern, shape] : *list) require_input(flag, pattern, inputs);
  if (options.profile_to_run > 0 && !options.profiles.contains(options.profile_to_run))
    fail(ErrorCode::kInvalidArgument, "--useProfile={0} needs the shapes of --profile={0}", options.profile_to_run);
}

void load_elements(Tensor& tensor, const std::string& name, const std::string& path, const Log& log) {
  const Bytes bytes = read_file(path, "input");
  if (bytes.size() != tensor.size_bytes() && bytes.size() != 2 * tensor.size_bytes()) {
    fail(ErrorCode::kInvalidFile,
         "{} has {} bytes, but the input {} is {}, which takes {}. Save it with no header, as "
         "NumPy's tofile does",
         quote(path), bytes.size(), quote(name), describe(tensor), tensor.size_bytes());
  }
  if (bytes.size() > tensor.size_bytes())
    log.warning(
        format("{} is twice the size of {}, {}; its first half is read", quote(path), quote(name), describe(tensor)));
  std::copy_n(bytes.data(), tensor.size_bytes(), tensor.data());
  if (tensor.dtype() == DType::kBool)
    for (uint8_t& flag : tensor.elements<uint8_t>()) flag = flag != 0 ? 1 : 0;
}

}  // namespace

std::map<std::string, Ranges> build_shapes(const SourceModel& source, const Options& options, const Log& log) {
  const std::vector<onnx::Declaration> inputs = onnx::declared_inputs(source);
  std::vector<std::string> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), &onnx::Declaration::name);
  check_names(options, names);
  if (options.profiles.size() > 1)
    log.warning("One engine covers all the profiles, and is tuned for the one that runs");

  std::map<std::string, Ranges> shapes;
  std::map<std::string, DimRange> by_name;
  for (const onnx::Declaration& input : inputs) {
    const std::optional<Ranges> ranges = given_ranges(options, input.name);
    if (!ranges) continue;
    shapes[input.name] = *ranges;
    for (size_t axis = 0; input.shape && axis < std::min(ranges->size(), input.shape->size()); ++axis)
      if (const std::string& name = (*input.shape)[axis].name; !name.empty()) by_name.emplace(name, (*ranges)[axis]);
  }
  for (const onnx::Declaration& input : inputs) {
    if (shapes.contains(input.name) || !input.shape) continue;
    Ranges ranges;
    bool is_guessed = false;
    for (const auto& [size, name] : *input.shape) {
      ranges.push_back(size ? DimRange{*size, *size, *size} : by_name.contains(name) ? by_name.at(name) : DimRange());
      is_guessed = is_guessed || (!size && !by_name.contains(name));
    }
    if (!is_guessed) continue;
    shapes[input.name] = ranges;
    log.warning(format("The input {} is dynamic and has no shape flag, so it is taken as {}", quote(input.name),
                       join(ranges, "x", [](const DimRange& range) { return std::to_string(range.typical); })));
  }
  return shapes;
}

TensorMap make_inputs(const Signature& signature, const Options& options, const Log& log) {
  std::vector<std::string> names(signature.inputs.size());
  std::ranges::transform(signature.inputs, names.begin(), &Port::name);
  for (const auto& [pattern, shape] : options.shapes) require_input("shapes", pattern, names);
  for (const auto& [pattern, path] : options.input_files) require_input("loadInputs", pattern, names);
  if (options.has("loadEngine") && options.profile_to_run > 0 && options.shapes.empty())
    fail(ErrorCode::kUnsupported, "an engine has one range for all its profiles. Pick the shapes with --shapes");
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const std::string& name : names)
    if (const std::vector<int64_t>* shape = find_value(options.shapes, name)) shapes[name] = *shape;

  TensorMap inputs = random_inputs(signature, shapes);
  uint64_t seed = 0;
  for (auto& [name, tensor] : inputs) {
    const std::string* path = find_value(options.input_files, name);
    if (path) {
      load_elements(tensor, name, *path, log);
    } else if (is_integer(tensor.dtype())) {
      const double least = is_unsigned(tensor.dtype()) ? 0 : -128;
      tensor = random_tensor(tensor.dtype(), tensor.shape(), ++seed, least, least + 255);
    }
    log.info(format("Input {}: {}, {}", printable(name), describe(tensor), path ? "from " + quote(*path) : "random"));
  }
  return inputs;
}

}  // namespace tenon::trtexec

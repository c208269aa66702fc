#include "kernels/codegen/writer.h"

#include <algorithm>
#include <bit>
#include <cctype>

#include "base/error.h"
#include "kernels/task/names.h"

namespace tenon {
namespace {

// Leaves room for a tile's overhang and for padding, which kernels add to an index before they test it.
constexpr int64_t kNarrowLimit = int64_t{1} << 30;

// Views that `packed` returns number their constants downwards from here.
constexpr int kFirstPacked = -2;

bool is_large(const View& view) {
  return max_extent(view) >= kNarrowLimit || product(view.shape).max() >= kNarrowLimit;
}

std::string_view header_of(std::string_view function) {
  const std::string ending = format("/{}.cuh", function);
  for (const auto& [name, text] : device_files())
    if (name.ends_with(ending)) return name;
  fail(ErrorCode::kInternal, "no device header is called {}.cuh", function);
}

}  // namespace

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::kBool: return "bool";
    case DType::kI8: return "i8";
    case DType::kU8: return "u8";
    case DType::kI16: return "i16";
    case DType::kU16: return "u16";
    case DType::kI32: return "i32";
    case DType::kU32: return "u32";
    case DType::kI64: return "i64";
    case DType::kU64: return "u64";
    case DType::kF16: return "f16";
    case DType::kBF16: return "bf16";
    case DType::kF8E4M3: return "f8";
    case DType::kF32: return "f32";
    case DType::kF64: return "f64";
  }
  fail(ErrorCode::kInternal, "no device type for element type {}", static_cast<int>(dtype));
}

std::string literal(DType dtype, double real, int64_t integer) {
  if (dtype == DType::kF64) return format("__longlong_as_double({:#x}ULL)", std::bit_cast<uint64_t>(real));
  if (is_float(dtype))
    return format("__uint_as_float({:#x}U /* {} */)", std::bit_cast<uint32_t>(static_cast<float>(real)),
                  static_cast<float>(real));
  if (integer == INT64_MIN) return format("{}(1ULL << 63)", type_name(dtype));
  return format("{}({}LL)", type_name(dtype), integer);
}

KernelWriter::KernelWriter(std::string function, const Group& group)
    : function_(std::move(function)),
      entry_(kernel_name(group.tasks, function_)),
      work_(product(group.tasks.back().output.shape)) {
  for (const std::vector<const View*>& views : {group.inputs(), group.outputs()})
    for (const View* view : views) wide_ |= is_large(*view);
  for (size_t member = 0; member < group.tasks.size(); ++member)
    if (!group.stores(member)) {
      const View& result = group.tasks[member].output;
      if (group.joins && member == 0)
        part_on_chip_ = result;
      else
        buffers_on_chip_.push_back(result.buffer);
    }
  for (const Task& task : group.tasks) {
    if (!task.second) continue;
    View furthest = task.second->map.output;
    furthest.offset = furthest.offset + task.second->offsets.back();
    wide_ |= is_large(furthest);
    if (task.second->is_alone) buffers_on_chip_.push_back(task.output.buffer);
  }
}

std::string KernelWriter::add_argument(Argument argument, Parameter parameter) {
  arguments_.push_back(std::move(argument));
  parameters_.push_back(std::move(parameter));
  return format("{}arg{}", owner_, arguments_.size() - 1);
}

std::string KernelWriter::size(const Dim& value) {
  // A size that does not fit belongs to an axis of length 1 or to an empty tensor, and multiplies zero.
  if (value.is_constant()) {
    const int64_t number = value.constant();
    return wide_ || number < 0 || number > INT32_MAX ? format("Index({}LL)", number) : std::to_string(number);
  }
  for (size_t i = 0; i < arguments_.size(); ++i)
    if (const auto* known = std::get_if<Scalar>(&arguments_[i]); known && known->value == value)
      return format("{}arg{}", owner_, i);
  const std::string type = wide_ || value.max() > INT32_MAX || value.min() < INT32_MIN ? "i64" : "i32";
  return add_argument(Scalar{value, type == "i64" ? 8 : 4}, {type, type});
}

std::string KernelWriter::number(float value) {
  constexpr size_t kMostArguments = 64;
  if (arguments_.size() >= kMostArguments) return literal(DType::kF32, value, 0);
  return format("__int_as_float({})", add_argument(Scalar{std::bit_cast<int32_t>(value)}, {"i32", "i32"}));
}

bool KernelWriter::is_in_memory(const View& view) const {
  if (part_on_chip_ && is_same_place(view, *part_on_chip_)) return false;
  return view.constant || std::ranges::count(buffers_on_chip_, view.buffer) == 0;
}

Address KernelWriter::address_of(const View& view) {
  TENON_ASSERT(is_in_memory(view));
  Address address{.port = view.buffer, .offset_bytes = view.offset * size_of(view.dtype)};
  if (view.constant) {
    const Tensor& tensor = *view.constant;
    const std::string key = format("as given {} {}", static_cast<const void*>(tensor.data()), tensor.size_bytes());
    constants_.push_back({key, [tensor] { return tensor; }});
    address.space = Address::Space::kConstants;
    address.port = static_cast<int>(constants_.size()) - 1;
  } else if (view.buffer <= kFirstPacked) {
    address.space = Address::Space::kConstants;
    address.port = kFirstPacked - view.buffer;
  }
  return address;
}

std::string KernelWriter::pointer(const View& view) {
  const std::string type = format("{}*", type_name(view.dtype));
  return add_argument(address_of(view), {type, type});
}

std::string KernelWriter::tensor_map(const View& view, TensorMapRecipe recipe) {
  recipe.base = address_of(view);
  return add_argument(std::move(recipe), {"const TensorMap&", "const __grid_constant__ TensorMap"});
}

View KernelWriter::packed(PackedConstant constant, DType dtype, Shape shape, Shape strides) {
  constants_.push_back(std::move(constant));
  const int index = static_cast<int>(constants_.size()) - 1;
  return {.dtype = dtype, .shape = std::move(shape), .strides = std::move(strides), .buffer = kFirstPacked - index};
}

void KernelWriter::size_method(std::string_view name, const Dim& value) {
  method(format("Index {}()", name), format("return {};", size(value)));
}

void KernelWriter::line(std::string_view text) {
  lines_.append(owner_.empty() ? "  " : "    ").append(text).append("\n");
}

void KernelWriter::member(std::string_view type, const std::function<void()>& write) {
  TENON_ASSERT(owner_.empty());
  line(format("struct {} {{", type));
  owner_ = "whole.";
  line("using Index = Problem::Index;");
  line("using At = Problem::At;");
  line("const Problem& whole;");
  method("void tell_faults()", "whole.tell_faults();");
  write();
  owner_.clear();
  line("};");
  method(format("{} {}{}()", type, static_cast<char>(std::tolower(type[0])), type.substr(1)), "return {*this};");
}

std::string KernelWriter::watch() {
  if (fault_record_.empty()) {
    fault_record_ = format("arg{}", arguments_.size());
    add_argument(Address{Address::Space::kFaults}, {"StepFault*", "StepFault*"});
  }
  return owner_ + "watch";
}

void KernelWriter::direction() {
  hints_.backwards = static_cast<int>(arguments_.size());
  method("Index in_order(Index index, Index count)",
         format("return {} ? count - 1 - index : index;", add_argument(Scalar{0}, {"i32", "i32"})));
}

void KernelWriter::lookahead() {
  hints_.lookahead = static_cast<int>(arguments_.size());
  const Address nowhere = {Address::Space::kConstants, kNoConstant};
  method("const u8* next_weights()", format("return {};", add_argument(nowhere, {"u8*", "u8*"})));
  method("u32 next_weight_bytes()", format("return {};", add_argument(Scalar{0}, {"u32", "u32"})));
}

Launch KernelWriter::finish(Step step, int resident_blocks) {
  if (!fault_record_.empty()) line("mutable Watch watch = {};");
  method("void tell_faults()", fault_record_.empty() ? "" : format("watch.tell({});", fault_record_));
  std::string members, parameters, names;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    members += format("  {} arg{};\n", parameters_[i].member_type, i);
    parameters += format("{}{} arg{}", i > 0 ? ", " : "", parameters_[i].parameter_type, i);
    names += format("{}arg{}", i > 0 ? ", " : "", i);
  }
  Launch launch{.entry = entry_, .step = std::move(step), .constants = std::move(constants_), .hints = hints_};
  launch.source = format(
      "#include \"{10}\"\n{11}"
      "namespace tenon::device {{\n"
      "struct Problem {{\n"
      "  using Index = {1};\n  using Unsigned = {2};\n  using At = Position<Index>;\n"
      "  static constexpr int kThreads = {3};\n{4}{5}}};\n"
      "extern \"C\" __global__ void __launch_bounds__({3}{6}) {7}({8}) {{\n"
      "  const Problem problem{{{9}}};\n  {0}(problem);\n  problem.tell_faults();\n}}\n}}\n",
      function_, wide_ ? "i64" : "i32", wide_ ? "u64" : "u32", launch.step.threads, members, lines_,
      resident_blocks > 0 ? format(", {}", resident_blocks) : "", launch.entry, parameters, names, header_of(function_),
      fault_record_.empty() ? "" : "#include \"kernels/device/watch.cuh\"\n");
  launch.step.arguments = std::move(arguments_);
  launch.step.work = work_;
  return launch;
}

Step step_over(const Dim& items, int threads) {
  return {.grid = {ceil_div(items, Dim(threads)), 1, 1}, .threads = threads};
}

}  // namespace tenon

#include <cmath>

#include "ir/plugin_kernel.h"
#include "kernels/codegen/writer.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

// The user's kernel becomes a function that ours calls after waiting, and its loads stay off the read-only path, which
// is not safe while kernels overlap. NVRTC cannot restore a macro, so these and the user's source follow our entry
// point.
constexpr std::string_view kRedefinitions = R"(#undef __global__
#define __global__ __device__
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __restrict__
#define __restrict__
#undef __restrict
#define __restrict
#define __ldg ::tenon::device::plain_load
)";

std::string users_type(DType dtype) {
  if (dtype == DType::kF16) return "::half";
  if (dtype == DType::kBF16) return "::__nv_bfloat16";
  if (dtype == DType::kF8E4M3) return "::__nv_fp8_e4m3";
  if (is_float(dtype)) return dtype == DType::kF32 ? "float" : "double";
  return dtype == DType::kBool ? "bool" : format("::{}_t", name_of(dtype));
}

/// A finite float is printed in hexadecimal, which is exact and can be a constant expression.
std::string declaration_of(const PluginKernel::Setting& setting) {
  const Tensor& value = setting.value;
  const bool is_real = is_float(value.dtype());
  bool is_finite = true;
  const auto real = [&](double number) {
    is_finite = is_finite && std::isfinite(number);
    return std::isfinite(number) ? format("{:a}F", number) : literal(DType::kF32, number, 0);
  };
  const auto integer = [](int64_t number) { return literal(DType::kI64, 0, number); };
  const std::string numbers = is_real ? join(to_doubles(value), ", ", real) : join(to_integers(value), ", ", integer);
  return format("{} {} {}{} = {{{}}}", is_finite ? "constexpr" : "const", users_type(value.dtype()), setting.name,
                value.rank() > 0 ? "[]" : "", numbers);
}

Launch generate_plugin(const Task& task) {
  const PluginKernel& kernel = *std::get<Custom>(task.op).kernel;
  const auto type_of = [&](const auto& part) {
    return users_type(part.follows_precision ? task.output.dtype : part.dtype);
  };
  KernelWriter writer("plugin", task);
  writer.line("DEVICE void run() const;");
  std::vector<std::string> names;
  const auto declare_pointer = [&](std::string_view qualifier, const PluginKernel::Operand& operand, const View& view) {
    names.push_back(format("auto* const {} = reinterpret_cast<{}{}*>(this->{})", operand.name, qualifier,
                           type_of(operand), writer.pointer(view)));
  };
  for (size_t i = 0; i < kernel.inputs.size(); ++i) declare_pointer("const ", kernel.inputs[i], task.inputs[i]);
  for (const PluginKernel::Operand& output : kernel.outputs) {
    View place = task.output;
    place.offset = place.offset + output.offset_bytes;  // Zero unless the view is of bytes.
    declare_pointer("", output, place);
  }
  for (const auto& [name, size] : kernel.sizes) {
    names.push_back(size.is_constant() ? format("constexpr ::int64_t {} = {}", name, size.constant())
                                       : format("const ::int64_t {} = this->{}", name, writer.size(size)));
  }
  for (const PluginKernel::Setting& setting : kernel.settings) names.push_back(declaration_of(setting));

  Launch launch = writer.finish({.grid = kernel.grid, .threads = kernel.threads, .shared_bytes = kernel.shared_bytes});
  launch.source += format("{}{}\n#line 1 \"generated.cu\"\nDEVICE void tenon::device::Problem::run() const {{\n",
                          kRedefinitions, kernel.source);
  for (const std::string& name : names) launch.source += format("  [[maybe_unused]] {};\n", name);
  for (const PluginKernel::TypeName& type : kernel.types)
    launch.source += format("  using {} = {};\n", type.name, type_of(type));
  launch.source += kernel.call + "\n}\n";
  launch.plugin = kernel.name;
  return launch;
}

}  // namespace

void add_plugin(const Task& task, const Target& target, Candidates& candidates) {
  // Being its task's generic kernel and its only one, it is never tried on made-up data.
  candidates.push_back(
      generic_candidate(kLaunchUs + traffic_us(task, target), [&task] { return generate_plugin(task); }, "plugin"));
}

}  // namespace tenon

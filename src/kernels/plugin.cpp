#include "ir/plugin_kernel.h"
#include "kernels/families.h"
#include "kernels/writer.h"

namespace tenon {
namespace {

// While the user's source is read. Its kernel becomes a function that ours calls after waiting, and its loads stay off
// the read-only path, which is not safe while kernels overlap.
constexpr std::string_view kRedefined[][2] = {{"__global__", " __device__"},
                                              {"__launch_bounds__", "(...)"},
                                              {"__restrict__", ""},
                                              {"__restrict", ""},
                                              {"__ldg", " ::tenon::device::plain_load"}};

std::string users_text(const PluginKernel& kernel) {
  std::string before, after;
  for (const auto& [name, meaning] : kRedefined) {
    before += format("#pragma push_macro(\"{0}\")\n#undef {0}\n#define {0}{1}\n", name, meaning);
    after += format("#undef {0}\n#pragma pop_macro(\"{0}\")\n", name);
  }
  return before + kernel.source + "\n#line 1 \"generated.cu\"\n" + after;
}

std::string users_type(DType dtype) {
  if (dtype == DType::kF16) return "::half";
  if (dtype == DType::kBF16) return "::__nv_bfloat16";
  if (dtype == DType::kF8E4M3) return "::__nv_fp8_e4m3";
  if (is_float(dtype)) return dtype == DType::kF32 ? "float" : "double";
  return dtype == DType::kBool ? "bool" : format("::{}_t", name_of(dtype));
}

/// A finite float is printed in hexadecimal, which is exact and can be a constant expression.
std::string setting_line(const PluginKernel::Setting& setting) {
  const Tensor& value = setting.value;
  const bool is_real = is_float(value.dtype());
  bool is_finite = true;
  const auto real = [&](double number) {
    is_finite = is_finite && number - number == 0;
    return number - number == 0 ? format("{:a}F", number) : literal(DType::kF32, number, 0);
  };
  const auto integer = [](int64_t number) { return literal(DType::kI64, 0, number); };
  const std::string numbers = is_real ? join(to_doubles(value), ", ", real) : join(to_integers(value), ", ", integer);
  return format("  [[maybe_unused]] {} {} {}{} = {{{}}};", is_finite ? "constexpr" : "const", users_type(value.dtype()),
                setting.name, value.rank() > 0 ? "[]" : "", numbers);
}

Launch generate_plugin(const Task& task) {
  const PluginKernel& kernel = *std::get<Custom>(task.op).kernel;
  const auto type_of = [&](const auto& part) {
    return users_type(part.follows_precision ? task.output.dtype : part.dtype);
  };
  KernelWriter writer("plugin", task);
  writer.line("DEVICE void run() const {");
  const auto declare_pointer = [&](std::string_view qualifier, const PluginKernel::Operand& operand, const View& view) {
    writer.line(format("  [[maybe_unused]] auto* const {} = reinterpret_cast<{}{}*>(this->{});", operand.name,
                       qualifier, type_of(operand), writer.pointer(view)));
  };
  for (size_t i = 0; i < kernel.inputs.size(); ++i) declare_pointer("const ", kernel.inputs[i], task.inputs[i]);
  for (const PluginKernel::Operand& output : kernel.outputs) {
    View place = task.output;
    place.offset = place.offset + output.offset_bytes;  // Zero unless the view is of bytes.
    declare_pointer("", output, place);
  }
  for (const auto& [name, size] : kernel.sizes) {
    writer.line(size.is_constant()
                    ? format("  [[maybe_unused]] constexpr ::int64_t {} = {};", name, size.constant())
                    : format("  [[maybe_unused]] const ::int64_t {} = this->{};", name, writer.size(size)));
  }
  for (const PluginKernel::Setting& setting : kernel.settings) writer.line(setting_line(setting));
  for (const PluginKernel::TypeName& type : kernel.types)
    writer.line(format("  using {} = {};", type.name, type_of(type)));
  writer.line(kernel.call);
  writer.line("#line 1 \"generated.cu\"\n  }");

  Launch launch = writer.finish({.grid = kernel.grid, .threads = kernel.threads, .shared_bytes = kernel.shared_bytes});
  launch.source.insert(launch.source.find('\n') + 1, users_text(kernel));
  launch.plugin = kernel.name;
  return launch;
}

}  // namespace

void add_plugin(const Task& task, const Target& target, Candidates& candidates) {
  // Being its task's generic kernel and its only one, it is never tried on made-up data.
  candidates.push_back(
      {"plugin", kLaunchUs + traffic_us(task, target), true, [&task] { return generate_plugin(task); }});
}

}  // namespace tenon

#include "kernels/host/host_kernels.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <regex>
#include <sstream>

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/task/candidate.h"
#include "support/temporary_folder.h"

namespace tenon::emulator {
namespace {

constexpr size_t kKernelsPerUnit = 16;

/// Every access becomes a call to memory.cpp.
constexpr std::string_view kGccChecks =
    "--param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0";
constexpr std::string_view kClangChecks =
    "-mllvm -asan-instrumentation-with-call-threshold=0 -mllvm -asan-stack=0 -mllvm -asan-globals=0 "
    "-mllvm -asan-opt-same-temp=0 -mllvm -asan-kernel-mem-intrinsic-prefix";
constexpr std::string_view kUndefined = "alignment,bounds,signed-integer-overflow,integer-divide-by-zero,shift";

std::map<KernelSource, HostKernel> compiled;

/// The parts of `text` between the separators that stand outside quotes and parentheses. It ends at a parenthesis that
/// closes nothing, and is then what follows that.
std::vector<std::string> split_outside(std::string_view& text, char separator) {
  std::vector<std::string> parts(1);
  int depth = 0;
  for (bool quoted = false; !text.empty();) {
    const char letter = text.front();
    text.remove_prefix(1);
    quoted ^= letter == '"';
    if (!quoted) depth += (letter == '(') - (letter == ')');
    if (depth < 0) break;
    if (!quoted && depth == 0 && letter == separator)
      parts.emplace_back();
    else
      parts.back() += letter == '\n' || (letter == '\\' && !quoted) ? ' ' : letter;
  }
  return parts;
}

/// `"text" : "=r"(a), "+f"(b) : "r"(c)` -> a statement that executes the text with the registers {0, b, c}, and then
/// assigns to a and b.
std::string call_of(const std::vector<std::string>& sections) {
  std::string registers, results;
  int count = 0;
  for (size_t section = 1; section < std::min<size_t>(sections.size(), 3); ++section) {
    std::string_view operands = sections[section];
    for (const std::string& operand : split_outside(operands, ',')) {
      const size_t open = operand.find('(');
      if (open == std::string::npos) continue;
      const std::string value = operand.substr(open);
      registers += operand.find('=') < open ? "0, " : format("::tenon::emulator::to_register{}, ", value);
      if (section == 1)
        results += format("{0} = ::tenon::emulator::from_register<decltype(+{0})>(ptx_registers[{1}]); ", value, count);
      ++count;
    }
  }
  return format(
      "do {{ ::tenon::emulator::Register ptx_registers[] = {{{}0}}; ::tenon::emulator::execute({}, ptx_registers); "
      "{}}} "
      "while (false)",
      registers, sections[0], results);
}

/// Replaces what no macro can: inline PTX, and declarations of shared memory. Every line keeps its number.
std::string as_host_code(std::string text) {
  static const std::regex kDynamic(R"(extern __shared__ (__align__\(\w+\) )?([\w:]+) (\w+)\[\];)"),
      kStatic(R"(__shared__ (__align__\(\w+\) )?([^;\[]+) (\w+)(\[[^;]*\])?;)"), kAsm(R"(\basm( volatile)?\()");
  if (text.find("__shared__") != std::string::npos) {
    text = std::regex_replace(text, kDynamic, "$2* const $3 = ($2*)::tenon::emulator::dynamic_shared_memory();");
    text = std::regex_replace(text, kStatic,
                              "typedef $2 $3_type$4; static char $3_declaration; $3_type& $3 = "
                              "*($3_type*)::tenon::emulator::static_shared_memory(&$3_declaration, sizeof($3_type));");
  }
  if (text.find("asm") == std::string::npos) return text;
  std::string result;
  std::string_view rest = text;
  for (std::cmatch found; std::regex_search(rest.begin(), rest.end(), found, kAsm);) {
    result += found.prefix();
    rest.remove_prefix(found.position() + found.length());
    const std::string_view before = rest;
    result += call_of(split_outside(rest, ':'));
    for (size_t i = 1; i < before.size() - rest.size(); ++i)
      if (before[i] == '\n') result += before[i - 1] == '\\' ? "\\\n" : "\n";
  }
  return result.append(rest);
}

/// Holds the device headers as host code, and the libraries made from them.
const testing::TemporaryFolder& work_folder() {
  static const testing::TemporaryFolder folder;
  static std::once_flag written;
  std::call_once(written, [] {
    const char* const copy = std::getenv("TENON_TEST_SOURCES");
    for (const auto& [name, built_in] : device_files()) {
      const std::filesystem::path from = std::filesystem::path(copy ? copy : TENON_ROOT "/src") / name,
                                  to = folder / std::string(name);
      std::stringstream text;
      text << std::ifstream(from).rdbuf();
      std::filesystem::create_directories(to.parent_path());
      std::ofstream(to) << format("#line 1 \"{}\"\n{}", from.string(), as_host_code(text.str()));
    }
  });
  return folder;
}

/// Each kernel goes in a namespace of its own.
std::string unit_of(std::span<const KernelSource* const> sources) {
  constexpr std::string_view kNamespace = "namespace tenon::device";
  std::string unit = "#include \"kernels/host/intrinsics.h\"\n", table;
  for (size_t i = 0; i < sources.size(); ++i) {
    std::string text = as_host_code(sources[i]->text);
    text.insert(text.find(kNamespace) + kNamespace.size(), format("::of_kernel{}", i));
    unit += format("#define {0} kernel{1}\n#line 1 \"{0}\"\n{2}\n#undef {0}\n", sources[i]->entry, i, text);
    table +=
        format("{{[](const Register* a) {{ call(device::of_kernel{0}::kernel{0}, a); }}, __ehdr_start, _end}},\n", i);
  }
  return unit + format(
                    "namespace tenon::emulator {{ extern \"C\" {{\n"
                    "[[gnu::visibility(\"hidden\")]] extern char __ehdr_start[], _end[];\n"
                    "struct HostKernel {{ void (*entry)(const Register*); char *begin, *end; }};\n"
                    "[[gnu::visibility(\"default\")]] HostKernel host_kernels[] = {{\n{}}};\n}} }}\n",
                    table);
}

const HostKernel* compile_unit(std::span<const KernelSource* const> sources, const std::string& path) {
  const char* const other = std::getenv("TENON_TEST_CXX");
  const std::string compiler = other ? other : TENON_CXX;
  std::ofstream(path + ".cpp") << unit_of(sources);
  const std::string command = format(
      "'{0}' -std=c++17 -w -gdwarf-4 -g1 -pipe -shared -nostdlib -fPIC -fno-plt -fvisibility=hidden -fno-exceptions "
      "-ffp-contract=off -fsanitize=kernel-address,{1} -fno-sanitize-recover={1} {2} -D__CUDACC_RTC__ "
      "-D__CUDA_ARCH__={3}0 -I'{4}' -I'{5}/tests' '{6}.cpp' -o '{6}.so'",
      compiler, kUndefined, compiler.find("clang") != std::string::npos ? kClangChecks : kGccChecks,
      sources[0]->capability, work_folder().path(), TENON_ROOT, path);
  if (std::system(command.c_str()) != 0) fail(ErrorCode::kInternal, "failed: {}", command);
  void* const library = dlopen((path + ".so").c_str(), RTLD_NOW);
  if (!library) fail(ErrorCode::kInternal, "{}", dlerror());
  return static_cast<const HostKernel*>(dlsym(library, "host_kernels"));
}

}  // namespace

void compile_for_host(const std::set<KernelSource>& sources) {
  std::vector<std::vector<const KernelSource*>> units;
  for (const KernelSource& source : sources) {
    if (compiled.contains(source)) continue;
    if (units.empty() || units.back().size() == kKernelsPerUnit || units.back()[0]->capability != source.capability)
      units.emplace_back();
    units.back().push_back(&source);
  }
  static size_t made = 0;
  const size_t first = std::exchange(made, made + units.size());
  std::vector<const HostKernel*> kernels(units.size());
  parallel_for(std::ssize(units),
               [&](int64_t i) { kernels[i] = compile_unit(units[i], work_folder() / format("unit{}", first + i)); });
  for (size_t i = 0; i < units.size(); ++i)
    for (size_t j = 0; j < units[i].size(); ++j) compiled[*units[i][j]] = kernels[i][j];
}

HostKernel host_kernel(const KernelSource& source) { return compiled.at(source); }

}  // namespace tenon::emulator

// The generic kernels, compiled as host C++ with the address and undefined-behaviour sanitizers. The latter also finds
// a vector access that is not aligned.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>

#include "base/parallel.h"
#include "base/step_fault.h"
#include "cpu/cpu.h"
#include "kernels/rig.h"
#include "passes/passes.h"
#include "support/random_graph.h"
#include "support/temporary_folder.h"
#include "tune/linker.h"

namespace tenon::testing {
namespace {

using HostKernel = void (*)(void** arguments, unsigned blocks, unsigned threads);

struct Prepared {
  Schedule schedule;
  std::vector<Launch> launches;
};

std::map<std::string, HostKernel> compile_for_host(const std::vector<Prepared>& all, const TemporaryFolder& folder,
                                                   bool cooperative) {
  constexpr int kParts = 2;
  std::map<std::string, HostKernel> kernels;
  std::vector<const Launch*> distinct;
  for (const Prepared& prepared : all)
    for (const Launch& launch : prepared.launches)
      if (kernels.try_emplace(launch.source).second) distinct.push_back(&launch);

  parallel_for(kParts, [&](int64_t part) {
    const std::string source = folder / format("part{}.cpp", part), library = source + ".so";
    std::ofstream file(source);
    file << format("#include \"kernels/host/{}.h\"\n", cooperative ? "block_on_host" : "cuda_on_host");
    for (size_t i = part; i < distinct.size(); i += kParts) {
      // Only the generated text may see these names change, so its header comes first.
      const std::string& text = distinct[i]->source;
      file << text.substr(0, text.find('\n') + 1)
           << format(
                  "#define Problem Problem{0}\n#define {1} kernel{0}\n{2}#undef Problem\n#undef {1}\n"
                  "extern \"C\" void launch{0}(void** a, unsigned b, unsigned t) {{ "
                  "{3}(tenon::device::kernel{0}, a, b, t); }}\n",
                  i, distinct[i]->entry, text, cooperative ? "launch_blocks_on_host" : "launch_on_host");
    }
    file.close();
    const std::string command = format(
        "'{0}' -std=c++17 -w -shared -fPIC -fno-gnu-unique -fsanitize=address,undefined -fno-sanitize-recover=all "
        "-I'{1}/tests/kernels/host/emulated' -I'{1}/src' -I'{1}/tests' '{2}' -o '{3}'",
        TENON_CXX, TENON_ROOT, source, library);
    if (std::system(command.c_str()) != 0) fail(ErrorCode::kInternal, "failed: {}", command);
    void* const handle = dlopen(library.c_str(), RTLD_NOW);
    TENON_ASSERT(handle);
    for (size_t i = part; i < distinct.size(); i += kParts)
      kernels.at(distinct[i]->source) = reinterpret_cast<HostKernel>(dlsym(handle, format("launch{}", i).c_str()));
  });
  return kernels;
}

void run_on_host(const Launch& launch, HostKernel kernel, Memory& memory) {
  const Step step = at_typical_shape(launch.step);
  if (step.work == Dim(0)) return;
  Memory constants;
  for (const PackedConstant& constant : launch.constants) {
    const Tensor packed = constant.pack();
    constants.emplace_back(packed.data(), packed.data() + packed.size_bytes());
  }
  // Little-endian, so the start of a 64-bit slot is also its 32-bit value.
  std::vector<int64_t> slots;
  StepFault fault = {};
  for (const Argument& argument : step.arguments) {
    if (const auto* address = std::get_if<Address>(&argument); address && address->space == Address::Space::kFaults) {
      slots.push_back(reinterpret_cast<int64_t>(&fault));
    } else if (address) {
      std::byte* const start =
          (address->space == Address::Space::kConstants ? constants : memory)[address->port].data();
      slots.push_back(reinterpret_cast<int64_t>(start) + address->offset_bytes.constant());
    } else {
      slots.push_back(std::get<Scalar>(argument).value.constant());
    }
  }
  std::vector<void*> arguments;
  arguments.reserve(slots.size());
  for (int64_t& slot : slots) arguments.push_back(&slot);
  const int64_t blocks = step.grid[0].constant();
  kernel(arguments.data(), step.persistent ? std::min<int64_t>(blocks, 2) : blocks, step.threads);
  EXPECT_EQ(fault.kind, 0) << launch.entry;
}

/// With the generic kernels, but for the cooperative ones whose variant begins as a case's entry in `variants` does;
/// they repeat if they are fewer. Those take turns.
void expect_like_cpu(const std::vector<Case>& cases, const std::vector<std::string>& variants = {}) {
  // The layouts and the copies are those that the tensor-core kernels get.
  const Target target = target_for("sm_80", KernelSet::kBest);
  std::vector<Prepared> all(cases.size());
  for (size_t i = 0; i < cases.size(); ++i) {
    all[i].schedule = make_schedule(cases[i].graph, target);
    const std::string variant = variants.empty() ? "generic" : variants[i % variants.size()];
    bool found = variants.empty();
    for (const Task& task : all[i].schedule.tasks) {
      std::vector<Candidate> candidates = candidates_for(task, target);
      const auto is_asked = [&](const Candidate& one) { return one.variant.starts_with(variant); };
      const bool has_variant = std::ranges::any_of(candidates, is_asked);
      std::erase_if(candidates, [&](const Candidate& one) { return has_variant ? !is_asked(one) : !one.generic; });
      all[i].launches.push_back(candidates[i % candidates.size()].generate());
      found |= has_variant;
    }
    ASSERT_TRUE(found) << cases[i].name << " has no " << variant;
  }
  const TemporaryFolder folder;
  const std::map<std::string, HostKernel> kernels = compile_for_host(all, folder, !variants.empty());
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto& [name, graph] = cases[i];
    SCOPED_TRACE(name);
    const TensorMap inputs = inputs_for(graph);
    Memory memory = starting_memory(graph, all[i].schedule, inputs);
    for (const Launch& launch : all[i].launches) run_on_host(launch, kernels.at(launch.source), memory);
    expect_outputs(graph, all[i].schedule, memory, cpu::run(graph, inputs));
  }
}

TEST(GenericKernelsOnHost, Products) {
  std::vector<Case> cases = product_cases(DType::kF16);
  // Unoptimised and sanitised, a product takes about 100 ns.
  std::erase_if(cases, [](const Case& one) {
    return one.name.find("many tiles") != std::string::npos || one.name.starts_with("3x3") ||
           one.name.starts_with("attention on") || one.name.starts_with("attention with rows");
  });
  expect_like_cpu(cases);
}

TEST(GenericKernelsOnHost, ScaledProducts) {
  std::vector<Case> cases;
  for (const DType dtype : {DType::kI8, DType::kU8, DType::kF8E4M3})
    for (Case& one : scaled_cases(dtype))
      if (one.name.starts_with("odd") || one.name.starts_with("depthwise") || one.name.starts_with("quantised"))
        cases.push_back(std::move(one));
  expect_like_cpu(cases);
}

TEST(GenericKernelsOnHost, OtherPrimitives) { expect_like_cpu(other_cases()); }

TEST(GenericKernelsOnHost, Suppression) { expect_like_cpu(suppress_cases()); }

TEST(BlocksOnHost, Suppression) {
  for (const char* variant : {"block 256", "block 1024"}) expect_like_cpu(suppress_cases(), {variant});
}

TEST(BlocksOnHost, SparseTensors) {
  std::vector<Case> cases;
  std::vector<std::string> variants;
  for (const Case& one : neighbour_cases()) {
    if (one.name.starts_with("large")) continue;
    const bool convolves =
        std::ranges::any_of(one.graph.nodes, [](const Node& node) { return node.as<SparseConv>() != nullptr; });
    for (const std::string variant : {"generic", "implicit", "explicit"}) {
      if (!convolves && variant != "generic") continue;
      cases.push_back({format("{}, {}", one.name, variant), one.graph});
      variants.push_back(variant);
    }
  }
  expect_like_cpu(cases, variants);
}

TEST(BlocksOnHost, Sorts) {
  std::vector<Case> cases = axis_cases();
  std::erase_if(cases, [](const Case& one) {
    return std::ranges::none_of(one.graph.nodes, [](const Node& node) { return node.as<Sort>() != nullptr; });
  });
  expect_like_cpu(cases, {"bitonic"});
}

TEST(BlocksOnHost, Runs) {
  for (const char* variant : {"generic", "warp"}) expect_like_cpu(run_cases(), {variant});
}

TEST(GenericKernelsOnHost, RandomGraphs) {
  std::vector<Case> cases;
  for (int seed = 0; seed < 25; ++seed) {
    cases.push_back({format("seed {}", seed), random_graph(seed)});
    optimize(cases.back().graph);
    apply_precision(cases.back().graph, Precision::kFp32);
  }
  expect_like_cpu(cases);
}

}  // namespace
}  // namespace tenon::testing

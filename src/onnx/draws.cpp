#include "onnx/draws.h"

#include <random>

#include "ir/plugin_kernel.h"

namespace tenon::onnx {
namespace {

// The GPU's own clocks need nothing of the host, so they also change when a graph is replayed, be it ours or one that
// the caller captured. The timer ticks about once in a microsecond and the cycle counter fills the gaps. The address
// tells apart contexts that run at one moment.
constexpr std::string_view kReadClocks = R"(unsigned long long nanoseconds = 0;
#ifdef __CUDA_ARCH__
asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
#endif
*seed = (nanoseconds * 0x9e3779b97f4a7c15ULL + clock64()) * 0xbf58476d1ce4e5b9ULL + (unsigned long long)seed;)";

Tensor seed_from_system() {
  std::random_device device;
  const int64_t seed = std::uniform_int_distribution<int64_t>()(device);
  return tensor_from_integers(DType::kU64, {}, {&seed, 1});
}

}  // namespace

ValueId fresh_seed(Builder& builder) {
  const PluginKernel kernel = {.name = "random seed",
                               .call = std::string(kReadClocks),
                               .outputs = {{"seed", DType::kU64}},
                               .threads = 1,
                               .on_host = seed_from_system};
  return builder.add(Custom{std::make_shared<const PluginKernel>(kernel)}, {}, DType::kU64, {});
}

bool is_fresh_seed(const tenon::Node& node) {
  const auto* custom = node.as<Custom>();
  return custom != nullptr && custom->kernel->on_host == seed_from_system;
}

}  // namespace tenon::onnx

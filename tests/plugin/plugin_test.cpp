#include "tenon/plugin.h"

#include <cmath>

#include "base/tensor.h"
#include "onnx/plugin_text.h"
#include "support/errors.h"
#include "support/gpu.h"
#include "tenon/network.h"

namespace tenon::testing {
namespace {

using Tensors = std::vector<Tensor>;

Tensors rms_norm(const Tensors& inputs) {
  std::vector<double> y = to_doubles(inputs[0]);
  const std::vector<double> weight = to_doubles(inputs[1]);
  for (std::span rest(y); !rest.empty(); rest = rest.subspan(weight.size())) {
    double sum = 0;
    for (size_t i = 0; i < weight.size(); ++i) sum += rest[i] * rest[i];
    for (size_t i = 0; i < weight.size(); ++i) rest[i] *= weight[i] / std::sqrt(sum / double(weight.size()) + 1e-6);
  }
  return {tensor_from_doubles(DType::kF64, inputs[0].shape(), y)};
}

Tensors inputs_of(DType dtype) { return {random_tensor(dtype, {3, 5, 101}, 1), random_tensor(dtype, {101}, 2)}; }

OnnxModel composition() {
  NetworkBuilder net;
  const std::string x = net.input("x", DType::kF32, {1, 4}), weight = net.input("weight", DType::kF32, {4});
  const std::string epsilon = net.input("epsilon", DType::kF32, {});
  const std::string last = net.constant(tensor_from_integers(DType::kI64, {1}, std::vector<int64_t>{-1}));
  const std::string mean = net.op("ReduceMean", {net.op("Mul", {x, x}), last});
  net.output("y", net.op("Mul", {net.op("Div", {x, net.op("Sqrt", {net.op("Add", {mean, epsilon})})}), weight}));
  return net.finish();
}

Plugin example() { return Plugin::load("examples/plugins/rms_norm.cu"); }

TEST(Plugin, AKernelMatchesItsReferenceOnTheGpu) {
  TENON_SKIP_WITHOUT_GPU();
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16})
    EXPECT_EQ(example().check(inputs_of(dtype), rms_norm), "") << name_of(dtype);
}

TEST(Plugin, TheCpuRunsTheCompositionWithTheKernelsDefaults) {
  const Plugin plugin = example().with_composition(composition());
  EXPECT_EQ(plugin.check(inputs_of(DType::kF32), rms_norm, {.device = "cpu"}), "");
  EXPECT_THAT(plugin.check(inputs_of(DType::kF32), rms_norm, {.attributes = {{"epsilon", 0.5}}, .device = "cpu"}),
              HasSubstr("output 0 of 'com.example.RmsNorm' differs in"));
}

TEST(Plugin, TheCpuRefusesAKernelAlone) {
  EXPECT_THAT(error_of(ErrorCode::kUnsupported,
                       [] { (void)example().check(inputs_of(DType::kF32), rms_norm, {.device = "cpu"}); }),
              HasSubstr("is CUDA source, which the CPU cannot run"));
}

TEST(Plugin, ACheckFindsOneWrongElementAndAWrongShape) {
  const Plugin plugin = Plugin::from_composition("com.example::RmsNorm", composition(), {{"epsilon", 1e-6}});
  EXPECT_EQ(plugin.check(inputs_of(DType::kF32), rms_norm), "");
  const auto off_by_a_little = [](const Tensors& inputs) {
    Tensors outputs = rms_norm(inputs);
    outputs[0].elements<double>()[(2 * 5 + 1) * 101 + 7] += 1e-3;
    return outputs;
  };
  EXPECT_THAT(plugin.check(inputs_of(DType::kF32), off_by_a_little),
              HasSubstr("1 of 1515 elements, first at [2, 1, 7]"));
  EXPECT_THAT(plugin.check(inputs_of(DType::kF32), [](const Tensors& inputs) { return Tensors{inputs[1]}; }),
              HasSubstr("the reference's is float32[101]"));
}

TEST(PluginText, FaultsAreGivenAtTheirLine) {
  const std::pair<std::string, std::string> faults[] = {
      {"// tenon: inptu float z[n]", "'inptu' is none of"},
      {"// tenon: input flaot z[n]", "'flaot' is neither a type"},
      {"// tenon: output U z[n]", "'U' is neither a type"},
      {"// tenon: output float z[m]", "'m' is no input's size"},
      {"// tenon: output float z[m...]", "no input above has the axes"},
      {"// tenon: input float z[a..., b...]", "'...' once"},
      {"// tenon: input float x[n]", "'x' is declared already"},
      {"// tenon: input float z[n", "expected"},
      {"// tenon: attribute string mode", "an int or a float"},
      {"// tenon: operator b.C", "one operator"},
      {"// tenon: launch f(x)", "kernel<<<grid, threads>>>"},
      {"// tenon: launch f<<<n, dim3(8, 8)>>>(x)", "one axis"},
      {"// tenon: output float z[" + std::string(2000, '(') + "]", "at most 1000 characters"},
      {"#include <thrust/sort.h>", "cannot include 'thrust/sort.h'"}};
  for (const auto& fault : faults) {
    const std::string source = "// tenon: operator a.B\r\n// tenon: input float x[n]\r\n" + fault.first;
    const std::string message = error_of(ErrorCode::kInvalidFile, [&] { Plugin::from_cuda(source, "op.cu", 10); });
    EXPECT_THAT(message, HasSubstr("op.cu(12): "));
    EXPECT_THAT(message, HasSubstr(fault.second));
  }
  EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [] { Plugin::from_cuda("__global__ void f() {}"); }),
              HasSubstr("lacks a line such as `// tenon: operator"));
}

TEST(PluginText, AFilesNameCannotLeaveItsDirective) {
  EXPECT_EQ(onnx::with_origin("", "a\"\n\\b", 3), "#line 3 \"a__x0a_b\"\n");
}

}  // namespace
}  // namespace tenon::testing

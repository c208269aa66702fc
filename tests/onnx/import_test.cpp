#include "onnx/import.h"

#include <algorithm>
#include <fstream>
#include <random>

#include "cpu/cpu.h"
#include "model_writer.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Integers = ModelWriter::Integers;
using enum ErrorCode;

constexpr DimRange kBatch = {1, 8, 64};
constexpr DimRange fixed(int64_t size) { return {size, size, size}; }

Tensor floats(const Integers& shape) { return random_tensor(DType::kF32, shape, 1); }
Tensor real(double value) { return tensor_from_doubles(DType::kF32, {}, {&value, 1}); }

std::string output_shape(const ImportedModel& model) {
  return to_string(model.graph[model.graph.outputs[0].value].shape);
}

std::string refusal(ErrorCode code, const ModelWriter& model, const ImportOptions& options = {}) {
  return error_of(code, [&] { model.import(options); });
}

TEST(Inputs, ABatchWithNoRangeIsOneWithANotice) {
  const ImportedModel model = ModelWriter().input("x", {"n", "3"}).node("y", "Relu", {"x"}).metadata("k", "v").import();
  EXPECT_EQ(output_shape(model), "[1, 3]");
  EXPECT_THAT(model.notices, ElementsAre(HasSubstr("--shape x=1..8..64x3")));
  EXPECT_EQ(model.metadata.at("k"), "v");
}

TEST(Inputs, OtherOpenSizesPrintTheFlagsReadyForAShell) {
  ModelWriter model;
  model.input("x", {"n", "3", "h"}).input("it's $x", {"n", "h"}).node("y", "Relu", {"x"});
  EXPECT_THAT(refusal(kInvalidArgument, model), HasSubstr(R"(--shape x=1x3xN --shape 'it'\''s $x=1xN')"));
}

TEST(Inputs, SizesOfOneNameShareASymbol) {
  ModelWriter model;
  model.input("a", {"n", "3"}).input("b", {"n", "3"}).node("y", "Add", {"a", "b"});
  const ImportedModel imported = model.import({.shapes = {{"b", {kBatch, fixed(3)}}}});
  EXPECT_EQ(output_shape(imported), "[n, 3]");
  EXPECT_EQ(imported.graph.symbols.size(), 1);
  EXPECT_THAT(imported.notices, IsEmpty());
  EXPECT_THAT(refusal(kInvalidArgument, model, {.shapes = {{"a", {fixed(2), fixed(3)}}, {"b", {kBatch, fixed(3)}}}}),
              AllOf(HasSubstr("'n' is 2"), HasSubstr("1..8..64")));
}

TEST(Inputs, UnnamedBatchesOfOneRangeShareASymbolIfTheyMustBeEqual) {
  ModelWriter model;
  model.input("a", {"", "2"}).input("b", {"?", "2"}).node("y", "Concat", {"a", "b"}, {{"axis", 1}});
  EXPECT_EQ(model.import({.shapes = {{"a", {kBatch, fixed(2)}}, {"b", {kBatch, fixed(2)}}}}).graph.symbols.size(), 1);
}

TEST(Inputs, TensorsGiveTheSizesThatRangesDoNot) {
  ModelWriter model;
  model.input("x", {"n", "w"}).node("y", "Relu", {"x"});
  ImportOptions options{.known_inputs = {{"x", floats({5, 7})}}};
  EXPECT_EQ(output_shape(model.import(options)), "[5, 7]");
  options.shapes["x"] = {kBatch, fixed(7)};
  EXPECT_EQ(output_shape(model.import(options)), "[n, 7]");
  options.known_inputs["x"] = floats({65, 7});
  EXPECT_THAT(refusal(kInvalidArgument, model, options), AllOf(HasSubstr("1..8..64"), HasSubstr("65")));
}

TEST(Inputs, WrongNamesRanksAndSizesAreRefused) {
  ModelWriter model;
  model.input("x", {"n", "3"}).node("y", "Relu", {"x"});
  const auto given = [&](const std::string& name, const std::vector<DimRange>& shape) {
    return refusal(kInvalidArgument, model, {.shapes = {{name, shape}}});
  };
  EXPECT_THAT(given("z", {kBatch}), HasSubstr("no input named 'z'. Its inputs are: 'x'"));
  EXPECT_THAT(given("x", {kBatch}), HasSubstr("has 2 axes, [n, 3]"));
  EXPECT_THAT(given("x", {kBatch, fixed(4)}), HasSubstr("model's size for axis 1"));
  EXPECT_THAT(given("x", {{4, 2, 8}, fixed(3)}), HasSubstr("min..typical..max"));
}

TEST(Inputs, AValueThatSetsAShapeComesFromTheTensorGiven) {
  ModelWriter model;
  model.input("x", {"6"}).input("to", {"2"}, DType::kI64).node("y", "Reshape", {"x", "to"});
  EXPECT_THAT(model.import().unbounded, IsEmpty());
  ModelWriter by_axes;
  by_axes.input("x", {"6"}).input("to", {"2"}, DType::kI64).node("y", "Unsqueeze", {"x", "to"});
  EXPECT_THAT(refusal(kUnsupported, by_axes), HasSubstr("depends on the input 'to'"));
  const ImportedModel imported =
      model.import({.known_inputs = {{"to", tensor_from_integers(DType::kI64, {2}, Integers{-1, 2})}}});
  EXPECT_EQ(output_shape(imported), "[3, 2]");
  EXPECT_EQ(imported.graph.inputs.size(), 2);
  EXPECT_THAT(imported.notices, ElementsAre(HasSubstr("'to'")));
}

TEST(Inputs, GivenValuesAreNeverFoldedIntoTheGraph) {
  const ImportedModel model =
      ModelWriter().input("x", {"2"}).node("y", "Neg", {"x"}).import({.known_inputs = {{"x", floats({2})}}});
  EXPECT_EQ(model.graph.nodes.size(), 1);
  EXPECT_THAT(model.notices, IsEmpty());
}

TEST(FixedBatch, WidensWhereEachSampleKeepsItsResult) {
  ModelWriter model;
  model.input("x", {"1", "2", "4"}).list("flat", {1, -1}).constant("w", floats({8}));
  // The weights' first size equals the batch asked for below, and must not be taken for it.
  model.node("row", "Reshape", {"w", "flat"}).node("line", "Reshape", {"x", "flat"});
  model.node("sum", "Add", {"line", "row"}).node("y", "Softmax", {"sum"});
  const Tensor x = floats({8, 2, 4});
  EXPECT_THAT(refusal(kInvalidArgument, model, {.known_inputs = {{"x", x}}}), HasSubstr("give --shape x=8x2x4"));
  const Graph single = model.import().graph;
  std::vector<double> expected;
  const std::vector<double> all = to_doubles(x);
  for (size_t sample = 0; sample < 8; ++sample) {
    const Tensor one = tensor_from_doubles(DType::kF32, {1, 2, 4}, std::span(all).subspan(8 * sample, 8));
    for (const double y : to_doubles(cpu::run(single, {{"x", one}}).at("y"))) expected.push_back(y);
  }
  for (const DimRange batch : {kBatch, fixed(8)}) {
    const Graph wide = model.import({.shapes = {{"x", {batch, fixed(2), fixed(4)}}}}).graph;
    EXPECT_EQ(to_doubles(cpu::run(wide, {{"x", x}}).at("y")), expected);
  }
}

TEST(FixedBatch, IsKeptWhereSamplesWouldMix) {
  const auto refused = [](const std::string& type, const std::vector<std::string>& inputs,
                          const ModelWriter::Attributes& attributes = {}) {
    ModelWriter model;
    model.input("x", {"1", "4"}).list("zero", {0}).list("columns", {4, -1}).list("two", {2, 1});
    model.node("mixer", type, inputs, attributes).import();
    EXPECT_THAT(refusal(kInvalidArgument, model, {.shapes = {{"x", {fixed(4), fixed(4)}}}}),
                AllOf(HasSubstr("fixes its batch at 1"), HasSubstr("'mixer'")))
        << type;
  };
  refused("Softmax", {"x"}, {{"axis", 0}});
  refused("ReduceSum", {"x"});
  refused("Reshape", {"x", "columns"});
  refused("Concat", {"x", "x"}, {{"axis", 0}});
  refused("Gather", {"x", "zero"});
  refused("CumSum", {"x", "zero"});
  refused("Tile", {"x", "two"});
  refused("Trilu", {"x"});
  refused("Shape", {"x"});
  refused("Gemm", {"x", "x"}, {{"transB", 1}});
}

TEST(ShapeArithmetic, LeavesNoNodesBehind) {
  ModelWriter model;
  model.input("x", {"n", "s", "12"}).list("zero", {0}).list("one", {1}).list("two", {2}).list("rest", {-1});
  model.node("shape", "Shape", {"x"})
      .node("n", "Gather", {"shape", "zero"})
      .node("s", "Slice", {"shape", "one", "two"});
  model.node("c", "Gather", {"shape", "rest"}).node("half", "Div", {"c", "two"}).node("rows", "Mul", {"n", "s"});
  model.node("to", "Concat", {"rows", "half", "rest"}, {{"axis", 0}}).node("view", "Reshape", {"x", "to"});
  // How PyTorch writes expand(-1, ...).
  model.node("unset", "Equal", {"to", "rest"}).node("full", "Where", {"unset", "one", "to"});
  const ImportedModel imported =
      model.node("y", "Expand", {"view", "full"}).import({.shapes = {{"x", {kBatch, {2, 4, 9}, fixed(12)}}}});
  EXPECT_EQ(output_shape(imported), "[n*s, 6, 2]");
  EXPECT_EQ(imported.graph.nodes.size(), 1);
}

/// A size through random arithmetic, in integers and in floats, gives the symbolic length that running it gives.
TEST(ShapeArithmetic, AgreesWithRunningIt) {
  std::mt19937 random(1);
  const auto pick = [&](std::initializer_list<const char*> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (int trial = 0; trial < 60; ++trial) {
    ModelWriter model;
    model.input("x", {"n"}).list("a", {1 + static_cast<int64_t>(random() % 7)}).list("b", {-3}).list("c", {9});
    model.constant("f", real(0.25 * static_cast<double>(1 + random() % 12))).node("n", "Shape", {"x"});
    model.node("s0", pick({"Add", "Sub", "Mul"}), {"n", pick({"b", "c"})});
    model.node("s1", pick({"Div", "Mod", "Min", "Max"}), {"s0", "a"}).node("r0", "Cast", {"s1"}, {{"to", 1}});
    model.node("r1", pick({"Mul", "Div", "Sub"}), {"r0", "f"}).node("r2", pick({"Floor", "Ceil", "Neg"}), {"r1"});
    model.node("s2", "Cast", {"r2"}, {{"to", 7}}).node("small", pick({"Less", "Equal", "Greater"}), {"n", "c"});
    model.node("s3", "Where", {"small", "s2", "s1"})
        .node("length", "Abs", {"s3"})
        .node("y", "ConstantOfShape", {"length"});
    const Graph graph = model.import({.shapes = {{"x", {{1, 4, 20}}}}}).graph;
    for (int64_t size = 1; size <= 20; ++size)
      ASSERT_EQ(graph[graph.outputs[0].value].shape[0].evaluate(Integers{size}),
                std::stoll(output_shape(model.import({.shapes = {{"x", {fixed(size)}}}})).substr(1)))
          << "trial " << trial << ", size " << size;
  }
}

TEST(ShapeArithmetic, ASizeIsRoundedByAn8BitFloat) {
  ModelWriter model(19);
  model.input("x", {"n"}).node("n", "Shape", {"x"}).node("real", "Cast", {"n"}, {{"to", 17}});
  const Graph graph = model.node("y", "Cast", {"real"}, {{"to", 7}}).import({.shapes = {{"x", {kBatch}}}}).graph;
  EXPECT_THAT(to_integers(cpu::run(graph, {{"x", floats({33})}}).at("y")), ElementsAre(32));
}

TEST(ShapeArithmetic, SizesReachTheRunAsNumbers) {
  ModelWriter model;
  model.input("x", {"n"}).constant("zero", Tensor(DType::kI64, {})).list("two", {2}).node("n", "Size", {"x"});
  const Graph graph = model.node("y", "Range", {"zero", "n", "two"}).import({.shapes = {{"x", {kBatch}}}}).graph;
  EXPECT_THAT(to_integers(cpu::run(graph, {{"x", floats({7})}}).at("y")), ElementsAre(0, 2, 4, 6));
}

TEST(Errors, AllUnsupportedOperatorsAreListedWithTheirNodes) {
  ModelWriter model(13);
  model.input("x", {"2"}).node("a", "Frobnicate", {"x"}).node("b", "Frobnicate", {"a"}).node("dead", "Unused", {"x"});
  model.node("c", "Gelu", {"b"}).node("d", "\x1B[2J", {"c"});
  EXPECT_THAT(refusal(kUnsupported, model), AllOf(HasSubstr("Frobnicate: nodes 'a', 'b'"),
                                                  HasSubstr("Gelu at opset 13 (supported from opset 20): node 'c'"),
                                                  Not(HasSubstr("Unused")), Not(HasSubstr("\x1B"))));
  EXPECT_THAT(refusal(kUnsupported, ModelWriter(99).input("x", {}).node("y", "Neg", {"x"})), HasSubstr("opset 99"));
}

TEST(Errors, NameTheNodeAndWhatIsWrongWithIt) {
  const auto refused = [](ErrorCode code, const std::string& type, const std::vector<std::string>& inputs,
                          const ModelWriter::Attributes& attributes, const std::string& cause) {
    EXPECT_THAT(
        refusal(code, ModelWriter().input("x", {"2", "3"}).list("seven", {7}).node("y", type, inputs, attributes)),
        AllOf(HasSubstr("node 'y' (" + type + ")"), HasSubstr(cause)));
  };
  refused(kUnsupported, "Relu", {"x"}, {{"alpha", 1}}, "attribute 'alpha'");
  refused(kUnsupported, "ReduceSum", {"x"}, {{"axes", Integers{0}}}, "attribute 'axes' is not supported at opset 18");
  refused(kUnsupported, "Relu", {"x", "x"}, {}, "input 1");
  refused(kInvalidFile, "Add", {"x"}, {}, "input 1 is missing");
  refused(kInvalidFile, "Add", {"x", "absent"}, {}, "'absent'");
  refused(kInvalidFile, "Add", {"x", "seven"}, {}, "float32 and int64");
  refused(kInvalidFile, "Softmax", {"x"}, {{"axis", "last"}}, "should be an integer, but is a string");
  refused(kInvalidFile, "Softmax", {"x"}, {{"axis", 2}}, "axis 2");
  refused(kInvalidFile, "Gather", {"x", "seven"}, {}, "index 7");
  refused(kInvalidArgument, "Reshape", {"x", "seven"}, {}, "[2, 3]");
  refused(kUnsupported, "Cast", {"x"}, {{"to", 8}}, "string");
}

TEST(Errors, CyclesAndRunawayFunctionsEnd) {
  EXPECT_THAT(refusal(kInvalidFile, ModelWriter().node("a", "Neg", {"b"}).node("b", "Neg", {"a"})), HasSubstr("cycle"));
  EXPECT_THAT(
      refusal(kUnsupported, ModelWriter().node("y", "F", {"x"}).function("F").input("x", {}).node("y", "F", {"x"})),
      HasSubstr("calls itself"));
  ModelWriter doubling;
  doubling.node("y", "Identity", {"x"});
  for (int level = 0; level < 40; ++level) {
    const std::string name = "F" + std::to_string(level);
    doubling.function(name).node("t", name, {"x"}).node("y", name, {"t"});
  }
  EXPECT_THAT(refusal(kUnsupported, doubling.input("x", {})), HasSubstr("steps"));
}

TEST(Errors, AConstantThatWouldTakeHoursIsRefusedAtOnce) {
  ModelWriter model;
  model.list("size", {1, 1, 4096, 4096}).node("zeros", "ConstantOfShape", {"size"});
  model.node("pooled", "MaxPool", {"zeros"}, {{"kernel_shape", Integers{2048, 2048}}})
      .node("y", "ReduceMax", {"pooled"});
  EXPECT_THAT(refusal(kUnsupported, model), HasSubstr("would take too long, at a pool"));
}

TEST(Plugins, NodesThatDifferOnlyInAnAttributeSelectDifferentCounts) {
  ModelWriter model;

  model.metadata("tenon.plugin.Above",
                 "// tenon: operator Above\n// tenon: input float x[n]\n// tenon: attribute int limit\n"
                 "// tenon: output float y[n]\n// tenon: launch above<<<1, 32>>>(x, y, n, limit)\n");
  model.input("x", {"8"}).node("a", "Above", {"x"}, {{"limit", 1}}).node("b", "Above", {"x"}, {{"limit", 2}});
  const Graph graph = model.node("p", "NonZero", {"a"}).node("q", "NonZero", {"b"}).output("p").import().graph;
  EXPECT_NE(graph[graph.outputs[0].value].shape, graph[graph.outputs[1].value].shape);
}

TEST(Recurrent, WeightsThatChangeAreUnrolledOnlyForAShortFixedSequence) {
  ModelWriter model;
  model.input("x", {"t", "1", "1"}).input("w", {"1", "1", "1"}).node("y", "RNN", {"x", "w", "w"});
  const auto loops_at = [&](DimRange length) {
    const Graph graph =
        import_model({"m.onnx", Bytes::own(model.bytes())}, {.shapes = {{"x", {length, fixed(1), fixed(1)}}}}).graph;
    return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.as<Loop>() != nullptr; });
  };
  EXPECT_EQ(loops_at(fixed(256)), 0);
  EXPECT_EQ(loops_at(fixed(20000)), 1);
  EXPECT_EQ(loops_at(kBatch), 1);
}

std::string small_network() {
  ModelWriter model;
  model.input("x", {"1", "2", "5", "5"}).constant("w", floats({2, 2, 1, 1})).list("to", {0, -1});
  model.node("c", "Conv", {"x", "w"}, {{"pads", Integers{1, 1, 1, 1}}, {"group", 1}});
  model.node("p", "MaxPool", {"c"}, {{"kernel_shape", Integers{2, 2}}, {"strides", Integers{2, 2}}});
  return model.node("r", "Reshape", {"p", "to"}).node("y", "Softmax", {"r"}, {{"axis", 1}}).bytes();
}

TEST(Damage, EveryCutIsNoticed) {
  const std::string whole = small_network();
  for (size_t size = 2; size < whole.size(); ++size)
    EXPECT_THAT(error_of(kInvalidFile, [&] { import_model({"m.onnx", Bytes::own(whole.substr(0, size))}, {}); }),
                HasSubstr("'m.onnx' is cut short or damaged"))
        << size;
}

TEST(Damage, AChangedByteIsNeverOurFault) {
  const std::string whole = small_network();
  for (size_t at = 0; at < whole.size(); ++at) {
    for (const int change : {1, 2, 0x7F, 0x80}) {
      std::string damaged = whole;
      damaged[at] = static_cast<char>(damaged[at] ^ change);
      try {
        import_model({"m.onnx", Bytes::own(damaged)}, {});
      } catch (const Error& error) {
        EXPECT_NE(error.code(), kInternal) << at << ": " << error.what();
      }
    }
  }
}

TEST(Damage, AnEngineIsNotAModel) {
  const TemporaryFolder folder;
  std::ofstream(folder / "m.onnx") << "\x89TENON\r\n";
  EXPECT_THAT(error_of(kInvalidFile, [&] { read_model(folder / "m.onnx"); }), HasSubstr("is a Tenon engine"));
}

}  // namespace
}  // namespace tenon::testing

#include "tenon/network.h"

#include <gmock/gmock.h>

#include "edit/fixture.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::edit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Tensor numbers(DType dtype, std::vector<int64_t> shape, std::vector<double> values) {
  return tensor_from_doubles(dtype, std::move(shape), values);
}

template <class Action>
std::string refusal_of(Action action) {
  return testing::error_of(ErrorCode::kInvalidArgument, action);
}

TEST(NetworkBuilder, AppliesLayersToAnyRankInTheInputsType) {
  NetworkBuilder net({{"fc.weight", numbers(DType::kF16, {2, 3}, {1, 0, 0, 0, 1, 1})},
                      {"fc.bias", numbers(DType::kF16, {2}, {10, 0})},
                      {"norm.weight", numbers(DType::kF32, {2}, {2, 3})},
                      {"spare", Tensor()}});
  const std::string x = net.linear(net.input("x", DType::kF32, {"n", 1, 3}), "fc");
  EXPECT_THAT(net.describe(x).shape, ElementsAre(DeclaredSize("n"), DeclaredSize(1), DeclaredSize(2)));
  net.output("y", net.reshape(net.layer_norm(x, "norm", 0), {-1}));
  EXPECT_THAT(net.unused_weights(), ElementsAre("spare"));
  const OnnxModel model = OnnxModel::from_bytes(net.finish().to_bytes());
  EXPECT_THAT(to_doubles(run(model.content(), numbers(DType::kF32, {2, 1, 3}, {0, 1, 1, 0, 9, 9}))),
              ElementsAre(2, -3, -2, 3));
}

TEST(NetworkBuilder, RefusesAtTheCallAndCarriesOn) {
  NetworkBuilder net({{"conv.weight", Tensor(DType::kF32, {4, 2, 1, 1})}});
  const std::string x = net.input("x", DType::kF32, {1, 3, 2, 2});
  EXPECT_THAT(refusal_of([&] { net.conv(x, "conv"); }), HasSubstr("[4, 2, 1, 1] of 'conv' do not fit"));
  EXPECT_THAT(refusal_of([&] { net.conv(x, "con"); }), HasSubstr("The closest is 'conv.weight'"));
  EXPECT_THAT(refusal_of([&] { net.reshape(x, {5}); }), HasSubstr("Reshape"));
  EXPECT_THAT(refusal_of([&] { net.op("Relu", {"z"}); }), HasSubstr("no tensor 'z'"));
  EXPECT_THAT(refusal_of([&] { net.input("x", DType::kF32, {}); }), HasSubstr("taken"));
  EXPECT_THAT(refusal_of([&] { net.input("z", DType::kF32, {-1}); }), HasSubstr("give it a name"));
  EXPECT_THAT(refusal_of([&] { net.finish(); }), HasSubstr("no outputs"));
  EXPECT_THROW(net.op("Relu", {x}, {{"slope", 1.0}}), Error);
  net.output("y", net.op("Neg", {x}));
  const OnnxModel model = net.finish();
  EXPECT_EQ(model.content().graph.nodes.size(), 1);
  EXPECT_THAT(model.content().graph.initializers, ::testing::IsEmpty());
}

TEST(NetworkBuilder, GivesOneTensorUnderSeveralNamesAndDeclaresCustomOperators) {
  NetworkBuilder net;
  const std::string x = net.input("x", DType::kF32, {"n", 4});
  const std::string odd = net.custom_op("com.example.Odd", {x}, {{"k", 2}}, {{"", DType::kF16, {"n", 2}}})[0];
  const std::string y = net.op("Transpose", {odd});
  net.output("a", y);
  net.output("b", y);
  net.output("c", x);
  const OnnxModel model = OnnxModel::from_bytes(net.finish().to_bytes());
  EXPECT_THAT(model.output_names(), ElementsAre("a", "b", "c"));
  EXPECT_EQ(model.content().opsets.at("com.example"), 1);
  const TensorDeclaration b = model.tensors().at(3);
  EXPECT_EQ(b.dtype, DType::kF16);
  EXPECT_THAT(b.shape, ElementsAre(DeclaredSize(2), DeclaredSize("n")));
}

TEST(OnnxModel, RunsTheExampleOfTheManual) {
  const testing::TemporaryFolder folder;
  Model flattening = model_of({1, 2, 2}, {{"Reshape", {"x", "to"}, {"features"}}, {"Neg", {"features"}, {"y"}}});
  flattening.graph.initializers["to"] = {numbers(DType::kI64, {2}, {1, 4})};
  save_model(flattening, folder / "model.onnx");

  OnnxModel model = OnnxModel::load(folder / "model.onnx");
  model.extract({}, {"features"});
  model.make_batch_dynamic();
  model.simplify();
  model.save(folder / "backbone.onnx");

  const TensorDeclaration last = OnnxModel::load(folder / "backbone.onnx").tensors().back();
  EXPECT_EQ(last.name, "features");
  EXPECT_THAT(last.shape, ElementsAre(DeclaredSize("batch"), DeclaredSize(4)));
}

TEST(OnnxModel, IsUnchangedByAFailedEditAndByEditsOfItsCopies) {
  OnnxModel model(model_of({1, 4}, {{"Relu", {"x"}, {"a"}}, {"Softmax", {"a"}, {"y"}, {{"axis", int64_t{0}}}}}));
  const std::string before = model.to_bytes();
  EXPECT_THROW(model.make_batch_dynamic(), Error);
  EXPECT_THROW(model.extract({"y"}, {"a"}), Error);
  OnnxModel copy = model;
  copy.extract({}, {"a"});
  EXPECT_THAT(copy.output_names(), ElementsAre("a"));
  EXPECT_EQ(model.to_bytes(), before);
}

}  // namespace
}  // namespace tenon::edit

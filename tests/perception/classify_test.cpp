#include "perception/classify.h"

#include "cpu/cpu.h"
#include "ir/builder.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

/// Stands for a stripped engine of release 0.1, which runs but has no graph to show.
class UndecidedEngine final : public Executor {
 public:
  explicit UndecidedEngine(const std::function<Expr(const Expr&)>& tail) {
    Graph graph;
    Builder builder(graph);
    const ValueId images = builder.input("x", DType::kF32, {1, 3, 1, 1});
    builder.output("y", builder.add(Map{tail(Expr::input(0, DType::kF32))}, {images}, DType::kF32, {1, 3, 1, 1}));
    signature_ = signature_of(graph);
    graphs_.programs.push_back({std::string(kNetworkProgram), std::move(graph)});
    add_classifier_stage(graphs_, {}, nullptr);
    graphs_.settings.erase(std::string(kSoftmaxTopic));
  }
  const Signature* find_program(std::string_view /*name*/) const override { return &signature_; }
  const Settings& settings() const override { return graphs_.settings; }
  TensorMap run_program(std::string_view /*name*/, const TensorMap& inputs) override {
    return cpu::run(graphs_.programs.front().graph, inputs);
  }

 private:
  Graphs graphs_;
  Signature signature_;
};

TEST(Classifier, AnEngineWithNoDecisionAndNoGraphIsTriedOnce) {
  UndecidedEngine logits([](const Expr& x) { return max(x, x.like(0)); });
  UndecidedEngine probabilities([](const Expr& x) { return apply(ScalarOp::kSigmoid, x); });
  EXPECT_TRUE(classifier_settings({}, logits, {}).softmax);
  EXPECT_FALSE(classifier_settings({}, probabilities, {}).softmax);
  EXPECT_TRUE(classifier_settings({}, probabilities, {.flags = {.softmax = true}}).softmax);
}

}  // namespace
}  // namespace tenon::testing

#pragma once

#include <gmock/gmock.h>

#include "cpu/cpu.h"
#include "support/random_graph.h"

namespace tenon::testing {

using Sizes = std::vector<int64_t>;

/// Calls `body` with each position of `shape`, in row-major order.
inline void for_each_position(const Sizes& shape, const std::function<void(const Sizes&)>& body) {
  Sizes position(shape.size());
  for (int64_t i = 0, count = element_count(shape); i < count; ++i) {
    body(position);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis]) break;
      position[axis] = 0;
    }
  }
}

/// A constant of the graph, with its elements at hand.
struct Operand {
  ValueId id;
  Sizes shape;
  std::vector<double> elements;

  /// Broadcasts along axes of size 1.
  double operator[](const Sizes& position) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      offset = offset * shape[axis] + (shape[axis] == 1 ? 0 : position[axis]);
    return elements.at(offset);
  }
};

class Cpu : public ::testing::Test {
 protected:
  /// Small whole numbers, so that every order of summing gives the same result.
  Operand operand(const Sizes& shape, DType dtype = DType::kF32) {
    const Tensor tensor = convert(random_tensor(DType::kI8, shape, dice.seed(), is_unsigned(dtype) ? 0 : -3, 3), dtype);
    return {b.constant(tensor), shape, to_doubles(tensor)};
  }

  ValueId list(DType dtype, const std::vector<double>& elements) {
    return b.constant(tensor_from_doubles(dtype, {std::ssize(elements)}, elements));
  }

  /// Runs the nodes added since the last call.
  Tensor result(ValueId y) {
    graph.outputs = {{"y", y}};
    verify(graph);
    text = to_string(graph);
    Tensor tensor = cpu::run(graph, {}).at("y");
    graph.nodes.clear();
    EXPECT_EQ(tensor.dtype(), graph[y].dtype);
    EXPECT_EQ(to_shape(tensor.shape()), graph[y].shape);
    return tensor;
  }

  void expect_elements(ValueId y, const std::function<double(const Sizes&)>& element, double tolerance = 0) {
    const Tensor actual = result(y);
    std::vector<double> expected;
    for_each_position(actual.shape(), [&](const Sizes& position) { expected.push_back(element(position)); });
    EXPECT_LE(relative_error(actual, tensor_from_doubles(actual.dtype(), actual.shape(), expected)), tolerance) << text;
  }

  Dice dice{1};
  Graph graph;
  Builder b{graph};
  std::string text;
};

}  // namespace tenon::testing

// A digit classifier from the layers conv1, conv2 and fc.
#include "program.h"

static void define(tenon::NetworkBuilder& net) {
  std::string x = net.input("image", tenon::DType::kF32, {"batch", 1, 28, 28});
  x = net.max_pool(net.op("Relu", {net.conv(x, "conv1", {.padding = 2})}), 2, {.stride = 2});
  x = net.max_pool(net.op("Relu", {net.conv(x, "conv2", {.padding = 2})}), 3, {.stride = 3});
  net.output("logits", net.linear(net.op("Flatten", {x}), "fc"));
}

int main(int argc, char** argv) { return write_network(argc, argv, define); }

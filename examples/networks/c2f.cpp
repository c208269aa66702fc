// The C2f block of YOLOv8, with shortcuts, from the state of that one module.
#include "program.h"

using std::string;
using tenon::NetworkBuilder;

static string conv_norm_silu(NetworkBuilder& net, const string& x, const string& name, int padding) {
  const string y = net.batch_norm(net.conv(x, name + ".conv", {.padding = padding}), name + ".bn", 1e-3);
  return net.op("Mul", {y, net.op("Sigmoid", {y})});
}

static string bottleneck(NetworkBuilder& net, const string& x, const string& name) {
  return net.op("Add", {x, conv_norm_silu(net, conv_norm_silu(net, x, name + ".cv1", 1), name + ".cv2", 1)});
}

static string c2f(NetworkBuilder& net, const string& x) {
  std::vector<string> parts =
      net.op_with_outputs("Split", {conv_norm_silu(net, x, "cv1", 0)}, {{"axis", 1}, {"num_outputs", 2}}, 2);
  for (int i = 0; net.has_weight("m." + std::to_string(i) + ".cv1.conv.weight"); ++i)
    parts.push_back(bottleneck(net, parts.back(), "m." + std::to_string(i)));
  return conv_norm_silu(net, net.op("Concat", parts, {{"axis", 1}}), "cv2", 0);
}

static void define(NetworkBuilder& net) {
  const tenon::DeclaredSize channels = net.describe(net.weight("cv1.conv.weight")).shape.at(1);
  net.output("y", c2f(net, net.input("x", tenon::DType::kF32, {"batch", channels, "height", "width"})));
}

int main(int argc, char** argv) { return write_network(argc, argv, define); }

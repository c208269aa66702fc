// ResNet-18 or ResNet-34 from a checkpoint of timm or torchvision. A block is an ordinary function.
#include "program.h"

using std::string;
using tenon::NetworkBuilder;

static string basic_block(NetworkBuilder& net, string x, const string& name, int stride) {
  string y = net.conv(x, name + ".conv1", {.stride = stride, .padding = 1});
  y = net.op("Relu", {net.batch_norm(y, name + ".bn1")});
  y = net.batch_norm(net.conv(y, name + ".conv2", {.padding = 1}), name + ".bn2");
  if (net.has_weight(name + ".downsample.0.weight"))
    x = net.batch_norm(net.conv(x, name + ".downsample.0", {.stride = stride}), name + ".downsample.1");
  return net.op("Relu", {net.op("Add", {y, x})});
}

/// As many blocks as the checkpoint has.
static string stage(NetworkBuilder& net, string x, const string& name, int stride) {
  x = basic_block(net, x, name + ".0", stride);
  for (int i = 1; net.has_weight(name + "." + std::to_string(i) + ".conv1.weight"); ++i)
    x = basic_block(net, x, name + "." + std::to_string(i), 1);
  return x;
}

static void define(NetworkBuilder& net) {
  string x = net.input("image", tenon::DType::kF32, {"batch", 3, 224, 224});
  x = net.op("Relu", {net.batch_norm(net.conv(x, "conv1", {.stride = 2, .padding = 3}), "bn1")});
  x = net.max_pool(x, 3, {.stride = 2, .padding = 1});
  for (int i = 1; i <= 4; ++i) x = stage(net, x, "layer" + std::to_string(i), i == 1 ? 1 : 2);
  net.output("logits", net.linear(net.op("Flatten", {net.op("GlobalAveragePool", {x})}), "fc"));
}

int main(int argc, char** argv) { return write_network(argc, argv, define); }

// Which layers of a model can run in 8 bits, and which tensors that takes.
#pragma once

#include <array>
#include <set>

#include "edit/model.h"
#include "quantize/grid.h"

namespace tenon::quantization {

/// A convolution, or a matrix product with constant weights.
struct Layer {
  int node = 0;  ///< Its place in the model's graph.
  std::string name;
  std::string input_tensor;
  std::string float_reason;  ///< Why it stays in float. If that is known from the start, the rest is unset.
  int weight_axis = 0;       ///< The one that counts output channels.
  int input = 0;             ///< The site of `input_tensor`.
  /// The sites that are stored in 8 bits when this layer runs in them, so that every reader sees them rounded. A matrix
  /// product has none: it rounds its input for itself alone, and a transformer's residual stream stays float.
  std::vector<int> stored;

  bool is_float() const { return !float_reason.empty(); }
};

/// A tensor that may get a QuantizeLinear and a DequantizeLinear.
struct Site {
  std::string tensor;
  DType dtype = DType::kF32;
  /// Whether its values are computed, rather than moved from other sites. Only then can a layer left in float read
  /// them unrounded.
  bool is_root = true;
};

struct Group {
  std::vector<int> sites;
  std::vector<int> layers;  ///< Those that need any of the sites.
  /// The sets of sites that would share a grid if concatenations did not join them.
  std::vector<std::vector<int>> families;
};

/// Two layers whose sums get one scale. See ties.h.
struct Tie {
  std::array<int, 2> layers;
  std::array<std::vector<double>, 2> own_scales;  ///< Of each channel's weights, were they not tied.
};

struct Placement {
  std::vector<Layer> layers;
  std::vector<Site> sites;
  std::vector<Group> groups;  ///< Sites that share a grid. Each is in one.
  std::vector<Tie> ties;
};

/// `kept` gives the layers that are to stay in float, by name, with the reason.
Placement place(const edit::Model& model, const std::map<std::string, std::string>& kept, bool with_ties = false);

/// Whether one of the group's sites is a convolution's input.
bool is_convolved(const Group& group, const Placement& placement);

bool is_product(const edit::Node& node);
/// Whether the node reads nothing of its input but the shape.
bool only_measures(const edit::Node& node);
/// Whether each element of the node's outputs is an element of its first input, or for Concat of any.
bool keeps_values(const edit::Node& node);

/// How a model is to be quantised.
struct Choice {
  std::vector<bool> quantized;                  ///< By layer.
  std::vector<Grid> grids;                      ///< By site.
  std::vector<std::vector<float>> corrections;  ///< By layer: nothing, or what is added to each channel's bias.
};

/// By site: whether a layer that is quantised has it stored in 8 bits.
std::vector<bool> stored_sites(const Placement& placement, const std::vector<bool>& quantized);

struct WeightRule {
  DType dtype = DType::kI8;
  bool per_channel = true;
};

}  // namespace tenon::quantization

// The sets of tensors whose channels can be scaled together, with nothing outside them changing.
#pragma once

#include "edit/links.h"
#include "quantize/placement.h"

namespace tenon::quantization {

/// An input of a node that names a constant with an element or a slice for each channel.
struct Factor {
  int node = 0;
  int input = 0;
  int axis = 0;
};

/// A tensor, and some of the nodes that read it.
struct Crossing {
  std::string tensor;
  std::vector<int> readers;
};

/// The input of matrix products; or that of a convolution, and all that ReLUs, pools and residual sums tie to it.
struct Stream {
  bool is_convolved = false;         ///< Its channels are axis 1, and otherwise the last.
  std::vector<std::string> rounded;  ///< Those of its tensors that are sites.
  /// To divide it, divide these and the entries, and multiply the next and the exits.
  std::vector<Factor> divided;
  std::vector<Factor> multiplied;
  /// Where values come and go with no constant at hand to take the factors.
  std::vector<Crossing> entries;
  std::vector<Crossing> exits;
};

/// Those that a layer in 8 bits reads. Sizes are not checked: a sum may broadcast.
std::vector<Stream> find_streams(const edit::Body& graph, const Placement& placement);

/// With constant weights, and a constant bias if it has one.
bool is_plain_convolution(const edit::Body& graph, const edit::Node& node);

/// The nodes that read more of the tensor than its shape.
std::vector<int> value_readers(const edit::Body& graph, const edit::Links& links, const std::string& tensor);

/// Makes the readers read `output` = type(tensor, operand) instead. The new node is the graph's last.
void read_through(edit::Body& graph, edit::Names& names, const Crossing& crossing, const std::string& type,
                  const std::string& output, Tensor operand);

/// A value for each channel, shaped to broadcast over the axes after theirs.
Tensor along_channels(DType dtype, int trailing_axes, const std::vector<double>& values);

}  // namespace tenon::quantization

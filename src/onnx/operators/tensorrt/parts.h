// What TensorRT's plugins share with each other, and with mmdeploy's versions of them.
#pragma once

#include "onnx/operators/common.h"

namespace tenon::onnx::tensorrt {

/// Reads the attributes by which TensorRT finds a plugin. A second version of these has the first one's meaning.
inline void read_plugin_identity(Lowering& n) {
  n.choice("plugin_version", {"1", "2"});
  n.ignore({"plugin_namespace"});
}

struct BatchedNms {
  int64_t classes, background;
  int64_t candidates;  ///< For each class. All, unless it is positive.
  int64_t kept;        ///< For each image.
  double least_score, overlap;
  bool clips = false;          ///< The output's corners to 0..1.
  bool counts_pixels = false;  ///< A box is one wider and higher than the distance between its corners.
};

/// Each is [batch, kept], and the boxes [batch, kept, 4]. Past the last detection they hold zeros, or -1 if int32.
struct Detections {
  ValueId boxes, scores, classes, positions;
};

/// Of the node's inputs boxes[batch, count, 1 or classes, 4] and scores[batch, count, classes].
Detections suppress_by_class(Lowering& n, const BatchedNms& settings);

/// Of the node's inputs x, offsets, a mask if it is `modulated`, weights and perhaps a bias.
ValueId deformable_conv(Lowering& n, bool modulated);

/// Multi-scale deformable attention of the node's five inputs, as [batch, queries, heads, size].
ValueId deformable_attention(Lowering& n);

}  // namespace tenon::onnx::tensorrt

#pragma once

#include "ir/graph.h"
#include "perception/detection/head.h"

namespace tenon {

/// The program "decode", with the ports that pipeline/detection/settings.h describes. For a YOLOv8 it is three
/// kernels: each anchor's best class if that passes, suppression, and the gathering of rows. The ports of `head` must
/// have constant sizes but for `batch`.
Graph decode_graph(const Head& head, const DetectorSettings& settings, const Dim& batch);

}  // namespace tenon

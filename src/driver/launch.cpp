#include "driver/launch.h"

#include <algorithm>

namespace tenon {
namespace {

constexpr int kLargestPortableCluster = 8;

CUlaunchAttribute cluster_attribute(unsigned blocks) {
  CUlaunchAttribute attribute = {};
  attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attribute.value.clusterDim = {blocks, 1, 1};
  return attribute;
}

CUlaunchConfig launch_config(const LaunchShape& shape, CUstream stream, std::span<CUlaunchAttribute> attributes) {
  return {.gridDimX = shape.grid[0],
          .gridDimY = shape.grid[1],
          .gridDimZ = shape.grid[2],
          .blockDimX = shape.threads,
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = shape.shared_bytes,
          .hStream = stream,
          .attrs = attributes.empty() ? nullptr : attributes.data(),
          .numAttrs = static_cast<unsigned>(attributes.size())};
}

CUDA_KERNEL_NODE_PARAMS node_parameters(const LaunchShape& shape, void** arguments) {
  return {.func = shape.function,
          .gridDimX = shape.grid[0],
          .gridDimY = shape.grid[1],
          .gridDimZ = shape.grid[2],
          .blockDimX = shape.threads,
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = shape.shared_bytes,
          .kernelParams = arguments};
}

}  // namespace

void raise_limits(CUfunction function, int shared_bytes, int cluster) {
  // The 48 KiB that need no opting in include the kernel's static shared memory, so any amount may pass them.
  if (shared_bytes > 0)
    TENON_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
  if (cluster > kLargestPortableCluster)
    TENON_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
}

void prefer_shared_memory(CUfunction function) {
  TENON_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
             CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
}

int resident_blocks(const LaunchShape& shape, int multiprocessors) {
  int count = 0;
  if (shape.cluster == 1) {
    TENON_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, shape.function, static_cast<int>(shape.threads),
               shape.shared_bytes);
    return std::max(count * multiprocessors, 1);
  }
  // A cluster lies within one group of multiprocessors, so some of them may be left over.
  LaunchShape wide = shape;
  wide.grid = {shape.cluster * multiprocessors, 1, 1};
  CUlaunchAttribute attribute = cluster_attribute(shape.cluster);
  const CUlaunchConfig config = launch_config(wide, nullptr, {&attribute, 1});
  TENON_CUDA(cuOccupancyMaxActiveClusters, &count, shape.function, &config);
  return std::max(count, 1) * static_cast<int>(shape.cluster);
}

void launch_kernel(const LaunchShape& shape, void** arguments, CUstream stream, bool dependent) {
  std::array<CUlaunchAttribute, 2> attributes = {};
  size_t count = 0;
  if (shape.cluster > 1) attributes[count++] = cluster_attribute(shape.cluster);
  if (dependent) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config = launch_config(shape, stream, {attributes.data(), count});
  TENON_CUDA(cuLaunchKernelEx, &config, shape.function, arguments, nullptr);
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  TENON_CUDA(cuStreamIsCapturing, stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

LaunchGraph::LaunchGraph(int device) {
  CUgraph graph = nullptr;
  TENON_CUDA(cuGraphCreate, &graph, 0);
  graph_ = {graph, {device, [](void* handle) { driver().cuGraphDestroy(static_cast<CUgraph>(handle)); }}};
}

CUgraphNode LaunchGraph::add_kernel(const LaunchShape& shape, void** arguments, std::span<const CUgraphNode> after,
                                    bool dependent) {
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(shape, arguments);
  const size_t plain_edges = dependent ? 0 : after.size();
  CUgraphNode node = nullptr;
  TENON_CUDA(cuGraphAddKernelNode, &node, graph_.get(), plain_edges > 0 ? after.data() : nullptr, plain_edges,
             &parameters);
  if (shape.cluster > 1) {
    const CUlaunchAttribute attribute = cluster_attribute(shape.cluster);
    TENON_CUDA(cuGraphKernelNodeSetAttribute, node, attribute.id, &attribute.value);
  }
  // Every edge into a node may be of this kind: PTX's griddepcontrol.wait returns when "all prerequisite grids in
  // flight have completed".
  const CUgraphEdgeData edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  for (const CUgraphNode& from : after.subspan(plain_edges))
    TENON_CUDA(cuGraphAddDependencies, graph_.get(), &from, &node, &edge, 1);
  return node;
}

CUgraphNode LaunchGraph::add_record(const Event& event, std::span<const CUgraphNode> after) {
  CUgraphNode node = nullptr;
  TENON_CUDA(cuGraphAddEventRecordNode, &node, graph_.get(), after.empty() ? nullptr : after.data(), after.size(),
             event.handle());
  return node;
}

void LaunchGraph::instantiate() {
  CUgraphExec executable = nullptr;
  TENON_CUDA(cuGraphInstantiateWithFlags, &executable, graph_.get(), 0);
  // The driver lets launches in flight end before it frees the executable.
  const auto release = [](void* handle) { driver().cuGraphExecDestroy(static_cast<CUgraphExec>(handle)); };
  executable_ = {executable, {graph_.get_deleter().device, release}};
}

void LaunchGraph::set_arguments(CUgraphNode node, const LaunchShape& shape, void** arguments) {
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters(shape, arguments);
  TENON_CUDA(cuGraphExecKernelNodeSetParams, executable_.get(), node, &parameters);
}

void LaunchGraph::launch(CUstream stream) { TENON_CUDA(cuGraphLaunch, executable_.get(), stream); }

}  // namespace tenon

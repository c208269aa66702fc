// The stand-in's modules, launches and graphs.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <queue>
#include <string_view>

#include "stand_in/state.h"

struct CUmod_st {
  void* library = nullptr;
  std::list<CUfunc_st> functions;
};

/// A kernel launch, or with `event` the record of one.
struct CUgraphNode_st {
  CUevent event = nullptr;
  CUfunction function = nullptr;
  std::array<unsigned, 3> grid = {};
  unsigned threads = 0;
  unsigned cluster = 1;
  void** borrowed_arguments = nullptr;
  std::vector<std::vector<char>> copied_arguments;

  CUgraph graph = nullptr;
  size_t index = 0;
  std::vector<size_t> after;
  int dependent_edges = 0;
};

struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  CUgraph source = nullptr;
  std::vector<CUgraphNode_st> nodes;
};

namespace tenon::stand_in {
namespace {

void set_kernel(CUgraphNode_st& node, const CUDA_KERNEL_NODE_PARAMS& parameters) {
  const CUfunc_st& function = live(parameters.func);
  node.function = parameters.func;
  node.grid = {parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ};
  node.threads = parameters.blockDimX * parameters.blockDimY * parameters.blockDimZ;
  require(node.grid[0] >= 1 && node.grid[0] < 1U << 31 && node.grid[1] >= 1 && node.grid[1] <= 65535 &&
              node.grid[2] >= 1 && node.grid[2] <= 65535,
          "the grid is out of range");
  require(node.threads >= 1 && node.threads <= 1024, "the block is out of range");
  require(parameters.sharedMemBytes <= function.shared_limit, "more shared memory than the kernel opted in to");
  node.borrowed_arguments = parameters.kernelParams;
  node.copied_arguments.clear();
  for (size_t i = 0; function.argument_bytes != nullptr && function.argument_bytes[i] != 0; ++i) {
    const auto* bytes = static_cast<const char*>(parameters.kernelParams[i]);
    node.copied_arguments.emplace_back(bytes, bytes + function.argument_bytes[i]);
  }
}

void set_attribute(CUgraphNode_st& node, CUlaunchAttributeID id, const CUlaunchAttributeValue& value) {
  require(state().capability >= 90, "this GPU has neither clusters nor dependent launch");
  if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION && node.graph == nullptr) {
    node.dependent_edges = value.programmaticStreamSerializationAllowed;
    return;
  }
  require(id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, "this attribute does not apply");
  node.cluster = value.clusterDim.x;
  require(node.cluster >= 1 && node.cluster <= node.function->cluster_limit && value.clusterDim.y == 1 &&
              value.clusterDim.z == 1 && node.grid[0] % node.cluster == 0,
          "the cluster is too large or does not divide the grid");
}

CUgraphNode_st node_of(const CUlaunchConfig& config, CUfunction function, void** arguments) {
  CUgraphNode_st node;
  set_kernel(node, {function, config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX, config.blockDimY,
                    config.blockDimZ, config.sharedMemBytes, arguments});
  for (unsigned i = 0; i < config.numAttrs; ++i) set_attribute(node, config.attrs[i].id, config.attrs[i].value);
  return node;
}

void add_edge(const CUgraphNode_st& from, CUgraphNode_st& to) {
  require(from.graph == to.graph && from.index != to.index, "an edge must join two nodes of one graph");
  require(std::find(to.after.begin(), to.after.end(), from.index) == to.after.end(), "the edge exists already");
  to.after.push_back(from.index);
}

CUgraphNode add_node(CUgraph graph, CUgraphNode_st node, const CUgraphNode* after, size_t count) {
  node.graph = graph;
  node.index = live(graph).nodes.size();
  for (size_t i = 0; i < count; ++i) add_edge(*after[i], node);
  return &graph->nodes.emplace_back(std::move(node));
}

void execute(CUgraphNode_st& node) {
  if (node.event != nullptr) {
    live(node.event).recorded_ms = state().clock_ms;
    return;
  }
  const CUfunc_st& function = live(node.function);
  state().clock_ms += 0.01;
  const int plain_edges = std::max(static_cast<int>(node.after.size()) - node.dependent_edges, 0);
  if (control().record_launches)
    control().launches.push_back({function.entry, node.grid[0], node.cluster, plain_edges, node.dependent_edges});
  if (function.host == nullptr) return;
  std::vector<void*> copies;
  copies.reserve(node.copied_arguments.size());
  for (std::vector<char>& argument : node.copied_arguments) copies.push_back(argument.data());
  function.host(copies.empty() ? node.borrowed_arguments : copies.data(), node.grid.data(), node.threads);
}

void execute_all(std::vector<CUgraphNode_st>& nodes) {
  std::vector<std::vector<size_t>> dependents(nodes.size());
  std::vector<size_t> waits(nodes.size());
  std::priority_queue<size_t> ready;
  for (const CUgraphNode_st& node : nodes) {
    waits[node.index] = node.after.size();
    for (const size_t earlier : node.after) dependents[earlier].push_back(node.index);
    if (node.after.empty()) ready.push(node.index);
  }
  for (size_t done = 0; done < nodes.size(); ++done) {
    require(!ready.empty(), "the graph has a cycle");
    const size_t index = ready.top();
    ready.pop();
    execute(nodes[index]);
    for (const size_t later : dependents[index])
      if (--waits[later] == 0) ready.push(later);
  }
}

}  // namespace
}  // namespace tenon::stand_in

using namespace tenon::stand_in;

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call(__func__, Needs::kContext, [&] {
    const std::string_view text = static_cast<const char*>(image);
    void* library = nullptr;
    if (text.starts_with("host:")) {
      library = dlopen(static_cast<const char*>(image) + 5, RTLD_NOW | RTLD_LOCAL);
      if (library == nullptr) throw Misuse{dlerror()};
    } else if (!text.starts_with("\177ELF") && text.find(".version") == std::string_view::npos) {
      return CUDA_ERROR_INVALID_IMAGE;
    }
    *module = make_handle<CUmod_st>({library});
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call(__func__, Needs::kContext, [&] {
    for (const CUfunc_st& function : live(module).functions) state().handles.erase(&function);
    if (module->library != nullptr) dlclose(module->library);
    return destroy(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call(__func__, Needs::kContext, [&] {
    CUfunc_st found = {.entry = name};
    find_picture_kernel(found);
    if (live(module).library != nullptr) {
      found.host = reinterpret_cast<decltype(found.host)>(dlsym(module->library, name));
      if (found.host == nullptr) return CUDA_ERROR_NOT_FOUND;
      found.argument_bytes = static_cast<unsigned*>(dlsym(module->library, (found.entry + "_argument_bytes").c_str()));
    }
    *function = &module->functions.emplace_back(std::move(found));
    state().handles.insert(*function);
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call(__func__, Needs::kContext, [&] {
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
      live(function).cluster_limit = value != 0 ? 16 : 8;
      return CUDA_SUCCESS;
    }
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return CUDA_SUCCESS;
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "the stand-in does not know this attribute");
    require(value >= 0 && value <= state().shared_bytes_per_block(), "more shared memory than this GPU has");
    live(function).shared_limit = value;
    return CUDA_SUCCESS;
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads, size_t shared) {
  return call(__func__, Needs::kContext, [&] {
    require(threads >= 1 && shared <= live(function).shared_limit, "the launch is impossible");
    *blocks = kBlocksPerMultiprocessor;
    return CUDA_SUCCESS;
  });
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  return call(__func__, Needs::kContext, [&] {
    require(config->numAttrs == 1, "the cluster's size is missing");
    CUgraphNode_st node = {.function = &live(function), .grid = {config->gridDimX}};
    set_attribute(node, config->attrs->id, config->attrs->value);
    *clusters = kMultiprocessors * kBlocksPerMultiprocessor / static_cast<int>(node.cluster);
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** /*extra*/) {
  return call(__func__, Needs::kContext, [&] {
    CUgraphNode_st node = node_of(*config, function, arguments);
    if (CUgraph graph = capture_of(config->hStream)) {
      CUgraphNode last = graph->nodes.empty() ? nullptr : &graph->nodes.back();
      add_node(graph, std::move(node), &last, last != nullptr ? 1 : 0);
    } else {
      execute(node);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return call(__func__, Needs::kContext, [&] {
    require(live(stream).capture == nullptr, "the stream is being captured already");
    stream->capture = make_handle<CUgraph_st>();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call(__func__, Needs::kContext, [&] {
    *graph = &live(live(stream).capture);
    stream->capture = nullptr;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  return call(__func__, Needs::kContext, [&] {
    *graph = make_handle<CUgraph_st>();
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, Needs::kContext, [&] { return destroy(graph); });
}

CUresult cuGraphAddKernelNode(CUgraphNode* added, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return call(__func__, Needs::kContext, [&] {
    CUgraphNode_st node;
    set_kernel(node, *parameters);
    *added = add_node(graph, std::move(node), after, count);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* added, CUgraph graph, const CUgraphNode* after, size_t count,
                                   CUevent event) {
  return call(__func__, Needs::kContext, [&] {
    *added = add_node(graph, {.event = &live(event)}, after, count);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue* value) {
  return call(__func__, Needs::kContext, [&] {
    set_attribute(*node, id, *value);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData* data, size_t count) {
  return call(__func__, Needs::kContext, [&] {
    require(state().version >= 12030, "this driver has no edge data");
    for (size_t i = 0; i < count; ++i) {
      require(to[i]->graph == &live(graph), "a node is of another graph");
      add_edge(*from[i], *to[i]);
      if (data == nullptr || data[i].type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT) continue;
      require(state().capability >= 90 && from[i]->event == nullptr && to[i]->event == nullptr &&
                  data[i].from_port != CU_GRAPH_KERNEL_NODE_PORT_DEFAULT && data[i].to_port == 0,
              "this edge cannot be programmatic");
      ++to[i]->dependent_edges;
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  return call(__func__, Needs::kContext, [&] {
    const std::list<CUgraphNode_st>& nodes = live(graph).nodes;
    *executable = make_handle<CUgraphExec_st>({graph, {nodes.begin(), nodes.end()}});
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return call(__func__, Needs::kContext, [&] { return destroy(executable); });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return call(__func__, Needs::kContext, [&] {
    CUgraph source = &live(live(executable).source);
    require(node->graph == source, "the node is of another graph");
    set_kernel(executable->nodes.at(node->index), *parameters);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call(__func__, Needs::kContext, [&] {
    require(capture_of(stream) == nullptr, "the stand-in captures only kernels");
    execute_all(live(executable).nodes);
    return CUDA_SUCCESS;
  });
}

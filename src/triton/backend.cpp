// What Triton looks for in a backend. loader.cpp has the rest.
#include "triton/batches.h"
#include "triton/server.h"

namespace tenon::triton {
namespace {

/// One copies and answers while the other's batch runs.
constexpr uint64_t kInstancesOnEachGpu = 2;

template <class State, class Owner>
State* state_of(Failure* (*get)(Owner*, void**), Owner* owner) {
  void* state = nullptr;
  require(get(owner, &state));
  return static_cast<State*>(state);
}

template <class State, class Owner>
void hand_over(Failure* (*set)(Owner*, void*), Owner* owner, std::unique_ptr<State> state) {
  require(set(owner, state.get()));
  state.release();  // NOLINT(bugprone-unused-return-value): the server gives it back when it has finished.
}

}  // namespace

extern "C" {

TENON_API Failure* TRITONBACKEND_GetBackendAttribute(Backend*, BackendTraits* traits) {
  return TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(traits, InstanceKind::kGpu, kInstancesOnEachGpu,
                                                                 nullptr, 0);
}

TENON_API Failure* TRITONBACKEND_ModelInitialize(Model* model) {
  return failure_of([&] { hand_over(TRITONBACKEND_ModelSetState, model, std::make_unique<ServedModel>(model)); });
}

TENON_API Failure* TRITONBACKEND_ModelFinalize(Model* model) {
  return failure_of([&] { delete state_of<ServedModel>(TRITONBACKEND_ModelState, model); });
}

TENON_API Failure* TRITONBACKEND_ModelInstanceInitialize(Instance* instance) {
  return failure_of([&] {
    Model* model = nullptr;
    require(TRITONBACKEND_ModelInstanceModel(instance, &model));
    ServedModel& served = *state_of<ServedModel>(TRITONBACKEND_ModelState, model);
    hand_over(TRITONBACKEND_ModelInstanceSetState, instance, std::make_unique<BatchRunner>(instance, served));
  });
}

TENON_API Failure* TRITONBACKEND_ModelInstanceFinalize(Instance* instance) {
  return failure_of([&] { delete state_of<BatchRunner>(TRITONBACKEND_ModelInstanceState, instance); });
}

/// If it fails, the requests are still the server's.
TENON_API Failure* TRITONBACKEND_ModelInstanceExecute(Instance* instance, Request** requests, uint32_t count) {
  return failure_of(
      [&] { state_of<BatchRunner>(TRITONBACKEND_ModelInstanceState, instance)->answer({requests, count}); });
}

}  // extern "C"

}  // namespace tenon::triton

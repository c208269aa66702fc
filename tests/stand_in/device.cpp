// The stand-in's state, devices and contexts.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "stand_in/state.h"

namespace tenon::stand_in {
namespace {

// Plain data, so that it can still be used while a process's static objects are destroyed.
thread_local std::array<CUcontext, 32> context_stack;
thread_local size_t context_count = 0;

long long setting(const char* name, long long fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoll(text, nullptr, 10) : fallback;
}

void read_failure(Control& control) {
  const char* text = std::getenv("TENON_STAND_IN_FAIL");
  if (text == nullptr) return;
  const size_t length = std::strcspn(text, ":");
  control.fail_function.assign(text, length);
  control.fail_countdown = 1;
  std::sscanf(text + length, ":%d:%d", &control.fail_countdown, &control.fail_code);
}

bool is_chosen_to_fail(const std::string& function) {
  const std::string& chosen = control().fail_function;
  if (chosen != "any") return chosen == function;
  const auto has = [&](const char* part) { return function.find(part) != std::string::npos; };
  // Releasing a handle pushes its context too, so failing that would be a leak of our own making.
  return !has("Destroy") && !has("Free") && !has("Unload") && !has("cuCtx") && !has("cuGetError");
}

void require_device(CUdevice device) { require(device >= 0 && device < state().gpus, "no such device"); }

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return state().capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return state().capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return kMultiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return state().shared_bytes_per_block();
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return state().shared_bytes_per_block() + 1024;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 4 << 20;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1'500'000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2'000'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 256;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return state().sharing >= 1 ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS: return state().sharing >= 2 ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: return 0;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return 0x3A + device;
    default: throw Misuse{"the stand-in does not know this attribute"};
  }
}

}  // namespace

int State::shared_bytes_per_block() const {
  const int kibibytes = capability == 75                                ? 64
                        : capability == 80                              ? 163
                        : capability / 10 == 9 || capability / 10 == 10 ? 227
                                                                        : 99;
  return kibibytes * 1024;
}

State& state() {
  static State* const instance = [] {
    auto* made = new State;
    made->capability = static_cast<int>(setting("TENON_STAND_IN_CAPABILITY", 90));
    made->version = static_cast<int>(setting("TENON_STAND_IN_VERSION", 13000));
    made->gpus = static_cast<int>(setting("TENON_STAND_IN_GPUS", 1));
    made->memory_bytes = setting("TENON_STAND_IN_MEMORY", 8'000'000'000);
    made->sharing = static_cast<int>(setting("TENON_STAND_IN_SHARING", 0));
    read_failure(made->control);
    return made;
  }();
  return *instance;
}

Control& control() { return state().control; }
size_t live_handles() { return state().handles.size() + state().allocations.size(); }
size_t allocated_bytes() { return state().allocated_bytes; }
size_t context_depth() { return context_count; }

CUresult call(const char* function, Needs needs, const std::function<CUresult()>& body) {
  const std::lock_guard lock(state().mutex);
  const std::string name(function, std::strcspn(function, "_"));
  ++control().calls[name];
  if (control().fail_countdown > 0 && is_chosen_to_fail(name)) {
    if (--control().fail_countdown == 0) return static_cast<CUresult>(control().fail_code);
  }
  try {
    require(needs == Needs::kNothing || state().initialized, "cuInit has not been called");
    require(needs != Needs::kContext || context_count > 0, "no context is current");
    return body();
  } catch (const Misuse& misuse) {
    control().misuses.push_back(name + ": " + misuse.what);
    std::fprintf(stderr, "stand-in driver: %s\n", control().misuses.back().c_str());
    return CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace tenon::stand_in

using namespace tenon::stand_in;

CUresult cuGetErrorName(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_INVALID_VALUE     ? "CUDA_ERROR_INVALID_VALUE"
          : error == CUDA_ERROR_ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                                : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "from the stand-in driver";
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  return call(__func__, Needs::kNothing, [&] {
    *version = state().version;
    return CUDA_SUCCESS;
  });
}

CUresult cuInit(unsigned flags) {
  return call(__func__, Needs::kNothing, [&] {
    require(flags == 0, "flags must be 0");
    state().initialized = state().gpus > 0;
    return state().initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
  });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, Needs::kInit, [&] {
    *count = state().gpus;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, Needs::kInit, [&] {
    require_device(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, Needs::kInit, [&] {
    require_device(device);
    *value = attribute_of(device, attribute);
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, Needs::kInit, [&] {
    require_device(device);
    std::snprintf(name, length, "Stand-in sm_%d", state().capability);
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return call(__func__, Needs::kInit, [&] {
    require_device(device);
    for (int i = 0; i < 16; ++i) uuid->bytes[i] = static_cast<char>(0xA0 + (i == 1 ? device : i));
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call(__func__, Needs::kInit, [&] {
    require_device(device);
    *bytes = state().memory_bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, Needs::kInit, [&] {
    require_device(device);
    *context = reinterpret_cast<CUcontext>(uintptr_t{0x1000} + device);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, Needs::kInit, [&] {
    require(context != nullptr && context_count < context_stack.size(), "a null context, or too many");
    context_stack[context_count++] = context;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, Needs::kContext, [&] {
    *context = context_stack[--context_count];
    return CUDA_SUCCESS;
  });
}

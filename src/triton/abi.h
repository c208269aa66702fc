// The part of Triton's C interface that Tenon uses, as of its version 1.19. No package has Triton's own headers.
// The server defines these functions. They are weak, so that the library also loads into a process that is not Triton.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tenon::triton {

constexpr uint32_t kMajorVersion = 1;
constexpr uint32_t kLeastMinorVersion = 19;
constexpr uint32_t kConfigVersion = 1;
/// The flags of a request's last response, and of giving the request back.
constexpr uint32_t kFinalResponse = 1;
constexpr uint32_t kReleaseAll = 1;

struct Failure;
struct Message;
struct Backend;
struct BackendTraits;
struct Model;
struct Instance;
struct Request;
struct Response;
struct Input;
struct Output;

enum class FailureCode : uint32_t { kInternal = 1, kInvalidArgument = 3, kUnavailable = 4, kUnsupported = 5 };
enum class LogLevel : uint32_t { kInfo = 0, kWarning = 1, kError = 2 };
enum class MemoryKind : uint32_t { kHost = 0, kPinned = 1, kGpu = 2 };
enum class InstanceKind : uint32_t { kAuto = 0, kCpu = 1, kGpu = 2, kModel = 3 };
enum class ElementType : uint32_t {
  kBool = 1,
  kU8 = 2,
  kU16 = 3,
  kU32 = 4,
  kU64 = 5,
  kI8 = 6,
  kI16 = 7,
  kI32 = 8,
  kI64 = 9,
  kF16 = 10,
  kF32 = 11,
  kF64 = 12,
  kBF16 = 14,
};

#define TRITON_HAS extern "C" __attribute__((weak, visibility("default")))

TRITON_HAS Failure* TRITONSERVER_ErrorNew(FailureCode code, const char* text);
TRITON_HAS const char* TRITONSERVER_ErrorMessage(Failure* failure);
TRITON_HAS void TRITONSERVER_ErrorDelete(Failure* failure);
TRITON_HAS Failure* TRITONSERVER_LogMessage(LogLevel level, const char* file, int line, const char* text);
TRITON_HAS Failure* TRITONSERVER_MessageNewFromSerializedJson(Message** made, const char* json, size_t bytes);
TRITON_HAS Failure* TRITONSERVER_MessageSerializeToJson(Message* message, const char** json, size_t* bytes);
TRITON_HAS Failure* TRITONSERVER_MessageDelete(Message* message);

TRITON_HAS Failure* TRITONBACKEND_ApiVersion(uint32_t* major, uint32_t* minor);
TRITON_HAS Failure* TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(BackendTraits* traits, InstanceKind kind,
                                                                            uint64_t instances, const uint64_t* gpus,
                                                                            uint64_t gpu_count);

TRITON_HAS Failure* TRITONBACKEND_ModelVersion(Model* model, uint64_t* version);
TRITON_HAS Failure* TRITONBACKEND_ModelRepository(Model* model, uint32_t* kind_of_place, const char** folder);
TRITON_HAS Failure* TRITONBACKEND_ModelConfig(Model* model, uint32_t config_version, Message** config);
TRITON_HAS Failure* TRITONBACKEND_ModelSetConfig(Model* model, uint32_t config_version, Message* config);
TRITON_HAS Failure* TRITONBACKEND_ModelState(Model* model, void** state);
TRITON_HAS Failure* TRITONBACKEND_ModelSetState(Model* model, void* state);

TRITON_HAS Failure* TRITONBACKEND_ModelInstanceModel(Instance* instance, Model** model);
TRITON_HAS Failure* TRITONBACKEND_ModelInstanceKind(Instance* instance, InstanceKind* kind);
TRITON_HAS Failure* TRITONBACKEND_ModelInstanceDeviceId(Instance* instance, int32_t* gpu);
TRITON_HAS Failure* TRITONBACKEND_ModelInstanceState(Instance* instance, void** state);
TRITON_HAS Failure* TRITONBACKEND_ModelInstanceSetState(Instance* instance, void* state);
TRITON_HAS Failure* TRITONBACKEND_ModelInstanceReportStatistics(Instance* instance, Request* request, bool succeeded,
                                                                uint64_t taken_ns, uint64_t run_ns, uint64_t ran_ns,
                                                                uint64_t answered_ns);
TRITON_HAS Failure* TRITONBACKEND_ModelInstanceReportBatchStatistics(Instance* instance, uint64_t rows,
                                                                     uint64_t taken_ns, uint64_t run_ns,
                                                                     uint64_t ran_ns, uint64_t answered_ns);

TRITON_HAS Failure* TRITONBACKEND_RequestInput(Request* request, const char* name, Input** input);
TRITON_HAS Failure* TRITONBACKEND_RequestOutputCount(Request* request, uint32_t* count);
TRITON_HAS Failure* TRITONBACKEND_RequestOutputName(Request* request, uint32_t index, const char** name);
TRITON_HAS Failure* TRITONBACKEND_RequestRelease(Request* request, uint32_t flags);
/// What is null is not given.
TRITON_HAS Failure* TRITONBACKEND_InputProperties(Input* input, const char** name, ElementType* type,
                                                  const int64_t** shape, uint32_t* rank, uint64_t* bytes,
                                                  uint32_t* pieces);
/// For these two, `kind` and `gpu` hold a wish, and get the truth.
TRITON_HAS Failure* TRITONBACKEND_InputBuffer(Input* input, uint32_t piece, const void** data, uint64_t* bytes,
                                              MemoryKind* kind, int64_t* gpu);
TRITON_HAS Failure* TRITONBACKEND_OutputBuffer(Output* output, void** data, uint64_t bytes, MemoryKind* kind,
                                               int64_t* gpu);

TRITON_HAS Failure* TRITONBACKEND_ResponseNew(Response** made, Request* request);
TRITON_HAS Failure* TRITONBACKEND_ResponseOutput(Response* response, Output** made, const char* name, ElementType type,
                                                 const int64_t* shape, uint32_t rank);
/// It takes the response, and leaves the failure to the caller.
TRITON_HAS Failure* TRITONBACKEND_ResponseSend(Response* response, uint32_t flags, Failure* failure);
TRITON_HAS Failure* TRITONBACKEND_ResponseDelete(Response* response);

#undef TRITON_HAS

}  // namespace tenon::triton

#include "triton/server.h"

#include <algorithm>
#include <array>

namespace tenon::triton {
namespace {

constexpr std::array<TypeNames, 13> kTypeNames = {{{DType::kBool, ElementType::kBool, "TYPE_BOOL"},
                                                   {DType::kU8, ElementType::kU8, "TYPE_UINT8"},
                                                   {DType::kU16, ElementType::kU16, "TYPE_UINT16"},
                                                   {DType::kU32, ElementType::kU32, "TYPE_UINT32"},
                                                   {DType::kU64, ElementType::kU64, "TYPE_UINT64"},
                                                   {DType::kI8, ElementType::kI8, "TYPE_INT8"},
                                                   {DType::kI16, ElementType::kI16, "TYPE_INT16"},
                                                   {DType::kI32, ElementType::kI32, "TYPE_INT32"},
                                                   {DType::kI64, ElementType::kI64, "TYPE_INT64"},
                                                   {DType::kF16, ElementType::kF16, "TYPE_FP16"},
                                                   {DType::kF32, ElementType::kF32, "TYPE_FP32"},
                                                   {DType::kF64, ElementType::kF64, "TYPE_FP64"},
                                                   {DType::kBF16, ElementType::kBF16, "TYPE_BF16"}}};

FailureCode code_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  switch (ours == nullptr ? ErrorCode::kInternal : ours->code()) {
    case ErrorCode::kInvalidArgument: return FailureCode::kInvalidArgument;
    case ErrorCode::kUnsupported: return FailureCode::kUnsupported;
    case ErrorCode::kOutOfMemory: return FailureCode::kUnavailable;
    default: return FailureCode::kInternal;
  }
}

}  // namespace

void require(Failure* failure) {
  if (failure == nullptr) return;
  const std::unique_ptr<Failure, void (*)(Failure*)> owned(failure, TRITONSERVER_ErrorDelete);
  throw Error(ErrorCode::kInvalidArgument, TRITONSERVER_ErrorMessage(failure));
}

void log_failure(Failure* failure) noexcept {
  if (failure == nullptr) return;
  log_message(LogLevel::kError, TRITONSERVER_ErrorMessage(failure));
  TRITONSERVER_ErrorDelete(failure);
}

void log_message(LogLevel level, const std::string& text) noexcept {
  if (Failure* failure = TRITONSERVER_LogMessage(level, "tenon", 0, text.c_str())) TRITONSERVER_ErrorDelete(failure);
}

Failure* to_failure(const std::exception& error) noexcept {
  return TRITONSERVER_ErrorNew(code_of(error), error.what());
}

const TypeNames& type_names(DType dtype, const std::string& port) {
  const auto found = std::ranges::find(kTypeNames, dtype, &TypeNames::dtype);
  if (found == kTypeNames.end())
    fail(ErrorCode::kUnsupported, "{} is {}, which Triton lacks. Cast it in the model", quote(port), name_of(dtype));
  return *found;
}

const TypeNames& type_names(ElementType type, const std::string& port) {
  const auto found = std::ranges::find(kTypeNames, type, &TypeNames::element_type);
  if (found == kTypeNames.end()) fail(ErrorCode::kInvalidArgument, "the input {} must hold numbers", quote(port));
  return *found;
}

}  // namespace tenon::triton

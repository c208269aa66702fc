// Triton's errors, log and element types in Tenon's terms.
#pragma once

#include <exception>

#include "base/error.h"
#include "tenon/tensor.h"
#include "triton/abi.h"

namespace tenon::triton {

/// Throws for a failure of the server's, and deletes it.
void require(Failure* failure);
/// For one that nobody could be told of: it goes into the server's log.
void log_failure(Failure* failure) noexcept;
void log_message(LogLevel level, const std::string& text) noexcept;

Failure* to_failure(const std::exception& error) noexcept;

/// Runs `work`, and gives what it throws as a failure: no exception may cross into the server.
template <class Work>
Failure* failure_of(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return to_failure(error);
  }
}

struct TypeNames {
  DType dtype;
  ElementType element_type;
  std::string_view in_config;
};

/// These throw, naming the port, for a type that the other side lacks.
const TypeNames& type_names(DType dtype, const std::string& port);
const TypeNames& type_names(ElementType type, const std::string& port);

}  // namespace tenon::triton

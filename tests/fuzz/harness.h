// What the fuzz targets share. A finding is a crash, a hang, memory without bound or an exception that escapes.
#pragma once

#include <cstdint>
#include <functional>

#include "base/bytes.h"
#include "base/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace tenon::fuzz {

/// Each target defines this.
void test_one(const Bytes& input);

/// Whether `parse` ended without an error. The only error that it may throw is a refusal: one that blames the input,
/// in a message that is safe on a terminal.
bool accepts(const std::function<void()>& parse);

/// The path of a file that holds `input` until the next call.
std::string as_file(const Bytes& input);

}  // namespace tenon::fuzz

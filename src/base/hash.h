#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tenon {

/// XXH3, 64 bits. Stored in files, so it never changes.
uint64_t checksum(std::span<const std::byte> bytes);
/// XXH3, 128 bits, as 32 hexadecimal digits: the name of a cache entry.
std::string content_key(std::string_view content);

}  // namespace tenon

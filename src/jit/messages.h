// What NvrtcPool and its workers say to each other over a socket.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

/// The places in a request. After them come the name and the text of each header. The reply is an image and a log, or
/// is empty if the compilation failed.
enum RequestPart : size_t { kLibraryPart, kBuiltinsPart, kArchPart, kOptionLinesPart, kSourcePart, kFirstHeaderPart };

/// False if the other side has gone.
bool send_message(int socket, std::span<const std::string_view> parts);
/// Nothing if the other side has gone.
std::optional<std::vector<std::string>> receive_message(int socket);

}  // namespace tenon

#include "jit/messages.h"

#include <sys/socket.h>

#include <cerrno>

namespace tenon {
namespace {

template <class Byte, class Transfer>
bool transfer_all(Byte* bytes, size_t size, Transfer transfer) {
  while (size > 0) {
    const ssize_t count = transfer(bytes, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes += count, size -= count;
  }
  return true;
}

}  // namespace

bool send_message(int socket, std::span<const std::string_view> parts) {
  std::string bytes;
  const auto add_size = [&](size_t size) { bytes.append(reinterpret_cast<const char*>(&size), sizeof size); };
  add_size(parts.size());
  for (const std::string_view part : parts) add_size(part.size()), bytes += part;
  return transfer_all(bytes.data(), bytes.size(),
                      [&](const char* from, size_t size) { return send(socket, from, size, MSG_NOSIGNAL); });
}

std::optional<std::vector<std::string>> receive_message(int socket) {
  const auto receive = [&](void* to, size_t size) {
    return transfer_all(static_cast<char*>(to), size, [&](char* at, size_t rest) { return recv(socket, at, rest, 0); });
  };
  size_t size = 0;
  if (!receive(&size, sizeof size)) return std::nullopt;
  std::vector<std::string> parts(size);
  for (std::string& part : parts) {
    if (!receive(&size, sizeof size)) return std::nullopt;
    part.resize(size);
    if (!receive(part.data(), size)) return std::nullopt;
  }
  return parts;
}

}  // namespace tenon

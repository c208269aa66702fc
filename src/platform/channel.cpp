#include "platform/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <vector>

namespace tenon {
namespace {

std::optional<size_t> bytes_moved(ssize_t length) {
  if (length < 0 && (errno == EINTR || errno == EAGAIN)) return std::nullopt;
  return std::max<ssize_t>(length, 0);
}

}  // namespace

std::pair<Channel, Channel> Channel::pair() {
  // Sockets, since writing to a pipe whose reader has gone would raise SIGPIPE in the application.
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category());
  return {Channel(ends[0]), Channel(ends[1])};
}

void Channel::await(std::initializer_list<Wish> wishes, std::chrono::milliseconds longest) {
  std::vector<pollfd> ends;
  for (const Wish& wish : wishes)
    ends.push_back({.fd = wish.channel.handle_, .events = static_cast<short>(wish.to_write ? POLLOUT : POLLIN)});
  poll(ends.data(), ends.size(), static_cast<int>(longest.count()));
}

Channel::~Channel() {
  if (is_open()) ::close(handle_);
}

void Channel::close() {
  if (!is_open()) return;
  shutdown(handle_, SHUT_RDWR);
  ::close(std::exchange(handle_, -1));
}

std::optional<size_t> Channel::read_some(std::span<std::byte> bytes) const {
  return bytes_moved(recv(handle_, bytes.data(), bytes.size(), MSG_DONTWAIT));
}

std::optional<size_t> Channel::write_some(std::span<const std::byte> bytes) const {
  return bytes_moved(send(handle_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
}

}  // namespace tenon

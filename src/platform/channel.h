#pragma once

#include <chrono>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>

namespace tenon {

/// One end of a stream of bytes to and from another process. Writing to one whose other end has gone raises no signal.
class Channel {
 public:
  struct Wish {
    const Channel& channel;
    bool to_write = false;
  };

  /// Two ends that no child inherits by itself. Throws std::system_error.
  static std::pair<Channel, Channel> pair();
  /// Returns when one of the open channels can be read or written as wished, or has ended, or at the latest after
  /// `longest`.
  static void await(std::initializer_list<Wish> wishes, std::chrono::milliseconds longest);

  Channel() = default;
  Channel(Channel&& other) noexcept : handle_(std::exchange(other.handle_, -1)) {}
  Channel& operator=(Channel&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Channel();

  bool is_open() const { return handle_ >= 0; }
  int handle() const { return handle_; }
  /// The other end sees the end of the stream, even if the application has forked and so holds a copy of this one.
  void close();

  // These never wait. They give the number of bytes moved, zero if the other end has gone, or nothing for now.
  std::optional<size_t> read_some(std::span<std::byte> bytes) const;
  std::optional<size_t> write_some(std::span<const std::byte> bytes) const;

 private:
  explicit Channel(int handle) : handle_(handle) {}
  int handle_ = -1;
};

}  // namespace tenon

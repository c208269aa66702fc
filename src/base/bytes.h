#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace tenon {

/// Read-only bytes that keep their owner (a string, a mapped file, a tensor) alive. Cheap to copy.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::shared_ptr<const void> owner, std::span<const std::byte> bytes)
      : owner_(std::move(owner)), bytes_(bytes) {}
  /// Takes `content`, any contiguous container.
  template <class Container>
  static Bytes own(Container content) {
    auto owner = std::make_shared<const Container>(std::move(content));
    const auto bytes = std::as_bytes(std::span(*owner));
    return {std::move(owner), bytes};
  }

  const std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  std::span<const std::byte> span() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size()}; }
  const std::shared_ptr<const void>& owner() const { return owner_; }
  bool holds(size_t offset, size_t length) const { return offset <= size() && length <= size() - offset; }
  /// The caller checks `holds` first.
  Bytes slice(size_t offset, size_t length) const { return {owner_, bytes_.subspan(offset, length)}; }

 private:
  std::shared_ptr<const void> owner_;
  std::span<const std::byte> bytes_;
};

}  // namespace tenon

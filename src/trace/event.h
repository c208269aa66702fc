// What a traced program did, in a form that does not depend on CUPTI's release.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

namespace tenon::trace {

enum class Activity : uint8_t { kKernel, kCopy, kMemset, kCall, kRange };
constexpr std::array<std::string_view, 5> kActivityNames = {"kernel", "copy", "memset", "call", "range"};

enum class Direction : uint8_t { kToDevice, kToHost, kOther };
enum class HostMemory : uint8_t { kNone, kPageable, kPinned };

struct Event {
  uint64_t start_ns = 0;
  uint64_t end_ns = 0;
  uint64_t bytes = 0;
  uint32_t name = 0;  ///< Its place in the process's Names.
  uint32_t device = 0;
  uint32_t context = 0;
  uint32_t lane = 0;  ///< The stream, or on the host the thread.
  /// Shared with the call that started it. A copy may have one for the driver's call and one for the runtime's.
  uint32_t correlation = 0;
  uint32_t runtime_correlation = 0;
  uint32_t graph = 0;  ///< Zero outside a CUDA graph.
  std::array<uint32_t, 3> grid = {};
  std::array<uint32_t, 3> block = {};
  uint32_t static_shared_bytes = 0;
  uint32_t dynamic_shared_bytes = 0;
  uint16_t registers = 0;
  uint8_t cache_requested = 0;
  uint8_t cache_executed = 0;
  Activity activity = Activity::kKernel;
  Direction direction = Direction::kOther;
  HostMemory host_memory = HostMemory::kNone;
  bool asynchronous = false;

  uint64_t duration_ns() const { return end_ns - start_ns; }
  bool on_gpu() const { return activity < Activity::kCall; }
};

/// Numbers each distinct name.
class Names {
 public:
  /// Past these a name is cut, and new names become one, so that a program which names each range anew is still traced
  /// in bounded memory.
  static constexpr size_t kLongest = 16384;
  static constexpr size_t kMostBytes = size_t{32} << 20;

  uint32_t add(std::string_view name) {
    name = name.substr(0, kLongest);
    if (bytes_ > kMostBytes && !numbers_.contains(name)) name = "(too many names)";
    if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
    constexpr size_t kOverhead = 100;
    bytes_ += name.size() + kOverhead;
    const uint32_t number = size();
    numbers_.emplace(texts_.emplace_back(name), number);
    return number;
  }
  const std::string& operator[](uint32_t number) const { return texts_.at(number); }
  uint32_t size() const { return texts_.size(); }

 private:
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, uint32_t> numbers_;
  size_t bytes_ = 0;
};

/// Zeros stand for what the driver would not say.
struct TracedGpu {
  uint32_t device = 0;  ///< As its process numbers it.
  std::array<char, 16> uuid = {};
  std::array<char, 128> name = {};  ///< Ends in NUL.
  int major = 0;
  int minor = 0;
  // Of one multiprocessor.
  int threads = 0;
  int registers = 0;
  int shared_bytes = 0;
  // Of one block.
  int block_shared_bytes = 0;
  int reserved_shared_bytes = 0;
};

}  // namespace tenon::trace

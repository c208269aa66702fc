#include "trace/log_lines.h"

#include <cuda_occupancy.h>

#include <algorithm>
#include <cstring>

#include "trace/microseconds.h"

namespace tenon::trace {
namespace {

/// One for each of a column's axes, or none where the column does not apply.
using Values = std::vector<std::string>;

/// The share of a multiprocessor's warps that the kernel can keep resident.
Values occupancy(const LogEntry& entry) {
  constexpr int kWarp = 32;
  const Event& event = entry.event;
  const TracedGpu& gpu = entry.gpu;
  cudaOccDeviceProp device;
  device.computeMajor = gpu.major, device.computeMinor = gpu.minor;
  device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = gpu.threads;
  device.regsPerBlock = device.regsPerMultiprocessor = gpu.registers;
  device.warpSize = kWarp, device.numSms = 1;
  device.sharedMemPerBlock = size_t{48} * 1024, device.sharedMemPerBlockOptin = gpu.block_shared_bytes;
  device.sharedMemPerMultiprocessor = gpu.shared_bytes, device.reservedSharedMemPerBlock = gpu.reserved_shared_bytes;
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = INT_MAX, kernel.numRegs = event.registers, kernel.numBlockBarriers = 1;
  kernel.sharedSizeBytes = event.static_shared_bytes, kernel.maxDynamicSharedSizeBytes = event.dynamic_shared_bytes;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  const cudaOccDeviceState state;
  const int threads = static_cast<int>(event.block[0] * event.block[1] * event.block[2]);
  cudaOccResult result = {};
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, event.dynamic_shared_bytes) !=
      CUDA_OCC_SUCCESS)
    return {};
  const int warps = result.activeBlocksPerMultiprocessor * ((threads + kWarp - 1) / kWarp);
  return {format("{:.3f}", 1.0 * warps * kWarp / gpu.threads)};
}

Values method(const LogEntry& entry) {
  const Event& event = entry.event;
  // A copy's name starts with its route, such as HtoD.
  if (event.activity == Activity::kCopy)
    return {format("memcpy{}{}", entry.name.substr(0, entry.name.find(' ')), event.asynchronous ? "async" : "")};
  // The format has no quoting, so what could end a field, or start a formula, is spelt as a number.
  std::string text;
  for (const char c : printable(entry.name)) {
    const bool special = std::strchr(",\"[] ", c) != nullptr || (text.empty() && std::strchr("=+-@#", c) != nullptr);
    text += special ? format("\\x{:02x}", static_cast<int>(c)) : std::string(1, c);
  }
  return {text};
}

template <auto kMember>
Values number(const LogEntry& entry) {
  return {std::to_string(entry.event.*kMember)};
}

template <auto kMember, size_t kAxes>
Values sizes(const LogEntry& entry) {
  Values values;
  for (size_t axis = 0; axis < kAxes; ++axis) values.push_back(std::to_string((entry.event.*kMember)[axis]));
  return values;
}

enum class Applies : uint8_t { kToAll, kToKernels, kToCopies };

struct Column {
  std::string_view key;
  Applies applies;
  Values (*values)(const LogEntry&);
  std::string_view option = key;  ///< What asks for it; empty if it is always there.
  size_t axes = 1;
};

using enum Applies;

// In the order of the old logs, whatever the order of the options.
constexpr Column kColumns[] = {
    {"timestamp", kToAll, [](const LogEntry& entry) { return Values{microseconds(entry.since_start_ns)}; }},
    {"gpustarttimestamp", kToAll, [](const LogEntry& entry) { return Values{format("{:x}", entry.event.start_ns)}; }},
    {"gpuendtimestamp", kToAll, [](const LogEntry& entry) { return Values{format("{:x}", entry.event.end_ns)}; }},
    {"method", kToAll, method, ""},
    {"gputime", kToAll, [](const LogEntry& entry) { return Values{microseconds(entry.event.duration_ns())}; }, ""},
    {"cputime", kToAll,
     [](const LogEntry& entry) { return entry.call_ns ? Values{microseconds(*entry.call_ns)} : Values(); }, ""},
    {"gridsize", kToKernels, sizes<&Event::grid, 2>, "gridsize", 2},
    {"gridsize", kToKernels, sizes<&Event::grid, 3>, "gridsize3d", 3},
    {"threadblocksize", kToKernels, sizes<&Event::block, 3>, "threadblocksize", 3},
    {"dynsmemperblock", kToKernels, number<&Event::dynamic_shared_bytes>},
    {"stasmemperblock", kToKernels, number<&Event::static_shared_bytes>},
    {"regperthread", kToKernels, number<&Event::registers>},
    {"occupancy", kToKernels, occupancy, ""},
    {"streamid", kToAll, number<&Event::lane>},
    // Whether the program chose the block's size, which only OpenCL may leave open.
    {"localblocksize", kToKernels, [](const LogEntry&) { return Values{"1"}; }},
    {"cacheconfigexecuted", kToKernels, number<&Event::cache_executed>},
    {"cacheconfigrequested", kToKernels, number<&Event::cache_requested>},
    {"memtransfersize", kToCopies, number<&Event::bytes>},
    {"memtransferdir", kToCopies,
     [](const LogEntry& entry) { return Values{std::to_string(static_cast<int>(entry.event.direction))}; }},
    {"memtransferhostmemtype", kToCopies,
     [](const LogEntry& entry) {
       const HostMemory memory = entry.event.host_memory;
       return memory == HostMemory::kNone ? Values() : Values{memory == HostMemory::kPinned ? "1" : "0"};
     }},
};

bool is_shown(const Column& column, const LogOptions& options) {
  if (column.option == "gridsize" && options.columns.contains("gridsize3d")) return false;
  return column.option.empty() || options.columns.contains(column.option);
}

}  // namespace

std::string log_warning(std::string_view message) { return format("# NV_Warning: {}\n", printable(message)); }

std::string log_header(const LogOptions& options, const TracedGpu& gpu, size_t context) {
  std::string text = format("# CUDA_PROFILE_LOG_VERSION 2.0\n# CUDA_DEVICE {} {}\n# CUDA_CONTEXT {}\n{}", gpu.device,
                            printable(gpu.name.data()), context + 1, options.csv ? "# CUDA_PROFILE_CSV 1\n" : "");
  text += join(options.warnings, "", log_warning);
  for (const Column& column : kColumns)
    for (size_t axis = 0; axis < column.axes && is_shown(column, options); ++axis)
      text += column.axes == 1 ? format("{},", column.key) : format("{}{},", column.key, "XYZ"[axis]);
  text.back() = '\n';
  return text;
}

std::string log_line(const LogOptions& options, const LogEntry& entry) {
  const Activity activity = entry.event.activity;
  std::string line;
  for (const Column& column : kColumns) {
    if (!is_shown(column, options)) continue;
    const bool applies =
        column.applies == kToAll || activity == (column.applies == kToKernels ? Activity::kKernel : Activity::kCopy);
    Values values = applies ? column.values(entry) : Values();
    if (options.csv) {
      values.resize(column.axes);
      for (const std::string& value : values) line.append(value).push_back(',');
    } else if (!values.empty()) {
      line += format("{}=[ {} ] ", column.key, join(values, ", "));
    }
  }
  line.erase(line.find_last_not_of(',') + 1);
  return line + '\n';
}

}  // namespace tenon::trace

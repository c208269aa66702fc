#include "tune/kernel_store.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/parallel.h"

namespace tenon {

std::span<const DeviceHeader> device_headers() {
  static const std::vector<DeviceHeader> kHeaders = [] {
    std::vector<DeviceHeader> headers;
    for (const auto& [name, text] : device_files()) headers.push_back({name, text});
    return headers;
  }();
  return kHeaders;
}

void KernelStore::compile(std::span<const Launch* const> launches, const Progress& progress) {
  try_to_compile(launches, progress);
  for (const Launch* launch : launches) {
    try {
      if (const std::exception_ptr& failure = (*this)[*launch].failure) std::rethrow_exception(failure);
    } catch (const Error& error) {
      if (launch->plugin.empty()) throw;
      const std::string_view message = error.what(), log = message.substr(message.find('\n') + 1);
      fail(ErrorCode::kInvalidArgument, "the plugin {} does not compile for {}:\n{}", quote(launch->plugin), arch_,
           log.substr(0, std::min(log.rfind("\n\n"), log.find_last_not_of('\n') + 1)));
    }
  }
}

void KernelStore::try_to_compile(std::span<const Launch* const> launches, const Progress& progress) {
  std::vector<std::pair<const std::string, Entry>*> missing;
  for (const Launch* launch : launches) {
    auto& entry = *entries_.try_emplace(launch->source).first;
    if (entry.second.image.empty() && !entry.second.failure) missing.push_back(&entry);
  }
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());

  std::mutex mutex;
  int done = 0;
  std::atomic<bool> is_compiling = false;  // Reading the cache is too quick to be worth a report.
  parallel_for(std::ssize(missing), [&](int64_t i) {
    try {
      CompiledKernel kernel = jit_.compile(missing[i]->first, arch_);
      if (!kernel.was_cached) is_compiling = true;
      missing[i]->second = {Bytes::own(std::move(kernel.image)), kernel.spill_bytes, kernel.registers,
                            kernel.static_shared_bytes};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInternal) throw;
      missing[i]->second.failure = std::current_exception();
    }
    const std::lock_guard lock(mutex);
    ++done;
    if (progress && is_compiling) progress("compiling kernels", done, static_cast<int>(missing.size()));
  });
}

}  // namespace tenon

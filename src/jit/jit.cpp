#include "jit/jit.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "jit/header_set.h"
#include "jit/nvrtc_pool.h"
#include "jit/source_files.h"

namespace tenon {

struct Jit::State {
  HeaderSet headers;
  Cache cache;
  NvrtcInstall install;
  std::vector<std::string> options;
  std::string compiler;  ///< Names NVRTC and its options.
  std::string fingerprint;
  std::unique_ptr<const SourceFiles> files;  ///< Null without line information.

  /// Opened at the first kernel that is not in the cache.
  NvrtcPool& nvrtc() const {
    const std::lock_guard lock(opening);
    if (!opened) opened.emplace(install);
    return *opened;
  }
  mutable std::mutex opening;
  mutable std::optional<NvrtcPool> opened;
};

namespace {

std::vector<std::string> options_for(int version) {
  std::vector<std::string> options = {"-std=c++17", "-default-device", "--ptxas-options=-v"};
  // NVRTC's own cache starts the driver, and on a hit ptxas reports nothing.
  if (version >= 12090) options.emplace_back("--no-cache");
  return options;
}

std::string compiler_key(const NvrtcInstall& install, std::span<const std::string> options) {
  // The size tells apart patch releases, which share a version, and is the same on every machine.
  struct stat library = {};
  stat(install.library.c_str(), &library);
  return content_key(format("nvrtc {} {} {}", install.version, library.st_size, join(options, " ")));
}

/// The largest number that stands just before `label` in ptxas's report, which has a line for each function.
int largest_before(std::string_view log, std::string_view label) {
  int largest = 0;
  for (size_t end = log.find(label); end != std::string_view::npos; end = log.find(label, end + 1)) {
    const size_t start = log.substr(0, end).find_last_not_of("0123456789") + 1;
    int number = 0;
    std::from_chars(log.data() + start, log.data() + end, number);
    largest = std::max(largest, number);
  }
  return largest;
}

/// What a cache entry holds ahead of the image: registers, spilled bytes and static shared memory.
using Figures = std::array<int32_t, 3>;

std::string to_entry(const CompiledKernel& kernel) {
  const Figures figures = {kernel.registers, kernel.spill_bytes, kernel.static_shared_bytes};
  return std::string(reinterpret_cast<const char*>(figures.data()), sizeof figures) + kernel.image;
}

CompiledKernel from_entry(std::string_view entry) {
  Figures figures;
  std::memcpy(figures.data(), entry.data(), sizeof figures);
  return {std::string(entry.substr(sizeof figures)), figures[0], figures[1], figures[2], true};
}

}  // namespace

Jit::Jit(std::span<const DeviceHeader> headers, Cache cache, const KernelConsumer& consumer,
         const std::string& source_folder) {
  NvrtcInstall install = find_nvrtc(consumer);
  std::vector<std::string> options = options_for(install.version);
  std::unique_ptr<const SourceFiles> files;
  if (!source_folder.empty()) {
    files = std::make_unique<const SourceFiles>(source_folder, headers);
    headers = files->headers();
    options.emplace_back("-lineinfo");
  }
  HeaderSet set(headers);
  std::string compiler = compiler_key(install, options);
  std::string fingerprint = content_key(compiler + set.key_of_all());
  state_.reset(new State{std::move(set), std::move(cache), std::move(install), std::move(options), std::move(compiler),
                         std::move(fingerprint), std::move(files)});
}

int Jit::version() const { return state_->install.version; }

int Jit::driver_version_needed(std::string_view arch) const { return oldest_driver_for(version(), arch); }

const std::string& Jit::fingerprint() const { return state_->fingerprint; }

CompiledKernel Jit::compile(const std::string& source, const std::string& arch) const {
  const std::string text = state_->files ? state_->files->add(source) : source;
  // NVRTC sees no other header, so none that the key leaves out can shape the result.
  const HeaderSet::Included included = state_->headers.included_by(text);
  const std::string key = format("kernel 3 {} {} {}\n{}", state_->compiler, included.key, content_key(arch), text);
  if (const auto entry = state_->cache.get(key); entry && entry->size() > sizeof(Figures)) return from_entry(*entry);
  Nvrtc::Output output = state_->nvrtc().compile(text, included.headers, arch, state_->options);
  CompiledKernel kernel = {std::move(output.image), largest_before(output.log, " registers"),
                           largest_before(output.log, " bytes spill stores"),
                           largest_before(output.log, " bytes smem")};
  state_->cache.put(key, to_entry(kernel));
  return kernel;
}

}  // namespace tenon

#include "jit/nvrtc_pool.h"

#include <system_error>

#include "base/format.h"
#include "jit/messages.h"

namespace tenon {

NvrtcPool::NvrtcPool(const NvrtcInstall& install, std::string_view program)
    : own_(install), builtins_(install.builtins), program_(program) {}

std::unique_ptr<Process> NvrtcPool::take_worker() {
  const std::lock_guard lock(mutex_);
  if (workers_fail_) return nullptr;
  if (idle_.empty()) {
    try {
      if (!carried_) carried_.emplace(program_);
      return std::make_unique<Process>(
          ProcessRequest{.words = {"tenon-nvrtc"}, .carried = &*carried_, .input = Wire::kChannel});
    } catch (const std::system_error&) {
      workers_fail_ = true;
      return nullptr;
    }
  }
  std::unique_ptr<Process> worker = std::move(idle_.back());
  idle_.pop_back();
  return worker;
}

Nvrtc::Output NvrtcPool::compile(const std::string& source, std::span<const DeviceHeader> headers,
                                 const std::string& arch, const std::vector<std::string>& options) {
  const std::unique_lock turn(own_turn_, std::try_to_lock);
  if (std::unique_ptr<Process> worker = turn ? nullptr : take_worker()) {
    const std::string library = own_.path(), lines = join(options, "\n");
    std::vector<std::string_view> request = {library, builtins_, arch, lines, source};
    for (const DeviceHeader& header : headers) request.insert(request.end(), {header.name, header.text});
    const int socket = worker->input().handle();
    std::optional<std::vector<std::string>> reply =
        send_message(socket, request) ? receive_message(socket) : std::nullopt;

    const std::lock_guard lock(mutex_);
    if (reply)
      idle_.push_back(std::move(worker));
    else
      workers_fail_ = true;
    if (reply && reply->size() == 2) {
      ++compiled_by_workers_;
      return {std::move(reply->front()), std::move(reply->back())};
    }
  }
  return own_.compile(source, headers, arch, options);
}

int NvrtcPool::compiled_by_workers() const {
  const std::lock_guard lock(mutex_);
  return compiled_by_workers_;
}

}  // namespace tenon

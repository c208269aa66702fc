#include "jit/nvrtc_pool.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/format.h"
#include "jit/messages.h"

namespace tenon {

class NvrtcPool::Worker {
 public:
  explicit Worker(int program_file) {
    std::array<int, 2> ends = {};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    for (const int output : {STDOUT_FILENO, STDERR_FILENO})
      posix_spawn_file_actions_addopen(&actions, output, "/dev/null", O_WRONLY, 0);
    std::string name = "tenon-nvrtc";
    const std::array<char*, 2> words = {name.data(), nullptr};
    const std::string path = format("/proc/self/fd/{}", program_file);
    if (posix_spawn(&process_, path.c_str(), &actions, nullptr, words.data(), environ) != 0) process_ = 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() {
    if (socket_ < 0) return;
    shutdown(socket_, SHUT_RDWR);  // Closing is not enough if the application has forked.
    close(socket_);
    while (process_ > 0 && waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  /// Nothing if the process never started, or has died.
  std::optional<std::vector<std::string>> ask(std::span<const std::string_view> request) const {
    return process_ > 0 && send_message(socket_, request) ? receive_message(socket_) : std::nullopt;
  }

 private:
  int socket_ = -1;
  pid_t process_ = 0;
};

NvrtcPool::NvrtcPool(const NvrtcInstall& install, std::string_view program)
    : own_(install), builtins_(install.builtins), program_(program) {}

NvrtcPool::~NvrtcPool() {
  if (program_file_ >= 0) close(program_file_);
}

std::unique_ptr<NvrtcPool::Worker> NvrtcPool::take_worker() {
  const std::lock_guard lock(mutex_);
  if (program_file_ < 0 && !workers_fail_) {
    program_file_ = memfd_create("tenon-nvrtc", MFD_CLOEXEC);
    workers_fail_ = program_file_ < 0 || write(program_file_, program_.data(), program_.size()) != std::ssize(program_);
  }
  if (workers_fail_) return nullptr;
  if (idle_.empty()) return std::make_unique<Worker>(program_file_);
  std::unique_ptr<Worker> worker = std::move(idle_.back());
  idle_.pop_back();
  return worker;
}

Nvrtc::Output NvrtcPool::compile(const std::string& source, std::span<const DeviceHeader> headers,
                                 const std::string& arch, const std::vector<std::string>& options) {
  const std::unique_lock turn(own_turn_, std::try_to_lock);
  if (std::unique_ptr<Worker> worker = turn ? nullptr : take_worker()) {
    const std::string library = own_.path(), lines = join(options, "\n");
    std::vector<std::string_view> request = {library, builtins_, arch, lines, source};
    for (const DeviceHeader& header : headers) request.insert(request.end(), {header.name, header.text});
    std::optional<std::vector<std::string>> reply = worker->ask(request);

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

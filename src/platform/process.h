// The one way in which Tenon starts a process. No shell ever sees the words.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "platform/channel.h"

namespace tenon {

/// What one of a child's standard streams is joined to.
enum class Wire : uint8_t { kNothing, kChannel, kOurs, kOurErrors };

/// A program that Tenon carries inside it, in a form that can be started and leaves no file behind.
class CarriedProgram {
 public:
  /// Throws std::system_error.
  explicit CarriedProgram(std::string_view bytes);
  CarriedProgram(const CarriedProgram&) = delete;
  CarriedProgram& operator=(const CarriedProgram&) = delete;
  ~CarriedProgram();

  std::string path() const;

 private:
  int handle_;
};

struct ProcessRequest {
  /// The program, which is looked for as a shell would, and its arguments. Every user of the machine can read them.
  std::vector<std::string> words;
  const CarriedProgram* carried = nullptr;  ///< Runs under the first word's name.
  Wire input = Wire::kNothing;
  Wire output = Wire::kNothing;
  Wire errors = Wire::kNothing;
  std::map<std::string, std::string> variables;  ///< Added to our environment.
  bool hears_terminal = true;                    ///< Whether Ctrl-C reaches it too.
  std::vector<int> held_signals;                 ///< Those that do not reach it.
};

struct Ending {
  int status = 0;
  int signal = 0;  ///< That ended the program, or zero if it exited.
};

/// Belongs to one thread at a time. Destroying it kills a child that still runs.
class Process {
 public:
  /// Throws std::system_error if the program does not start.
  explicit Process(const ProcessRequest& request);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Runs `work`, which may crash, hang or print, in a copy of this process, and gives what it returned. Nothing if it
  /// did not within `longest`. This process must have only one thread. Throws std::system_error.
  static std::optional<std::string> run_apart(const std::function<std::string()>& work, std::chrono::seconds longest);

  // Open where the request said kChannel.
  Channel& input() { return channels_[0]; }
  Channel& output() { return channels_[1]; }
  Channel& errors() { return channels_[2]; }

  int id() const { return id_; }
  void send(int signal) const;
  bool has_ended();
  /// Nothing if the application ignores SIGCHLD, which throws the status away.
  std::optional<Ending> wait();

 private:
  Process() = default;
  void collect(int flags);

  std::array<Channel, 3> channels_;
  int id_ = 0;
  bool is_running_ = false;
  std::optional<Ending> ending_;
};

}  // namespace tenon

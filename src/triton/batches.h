// Joins requests into batches, and splits the outputs among them.
#pragma once

#include "hosts/lane.h"
#include "triton/served_model.h"

namespace tenon::triton {

/// One instance of a model. The server gives it one batch at a time.
class BatchRunner {
 public:
  /// `model` must outlive it.
  BatchRunner(Instance* instance, ServedModel& model);

  /// Answers and releases every request, whatever becomes of the others.
  void answer(std::span<Request* const> requests) noexcept;

 private:
  struct Call;

  void read(Call& call) const;
  bool can_join(const Call& first, const Call& next, int64_t rows) const;
  /// If the batch fails, each of its calls is run alone, so that only those at fault hear of it.
  void run_and_reply(std::span<Call> calls, uint64_t taken_ns) noexcept;
  void run(std::span<Call> calls);
  HostedPiece place(Call& call, const Port& port, std::vector<int64_t> shape) const;

  Instance* const instance_;
  const Interface& interface_;
  const Session session_;
  Lane lane_;
};

}  // namespace tenon::triton

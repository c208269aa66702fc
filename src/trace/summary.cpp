#include "trace/summary.h"

#include <algorithm>

namespace tenon::trace {

void Coverage::add(const Event& event) {
  if (last_ns_ == 0) first_ns_ = event.start_ns;
  if (event.end_ns <= last_ns_) return;
  covered_ns_ += event.end_ns - std::max(event.start_ns, last_ns_);
  last_ns_ = event.end_ns;
}

Summary summarize(Recording& recording) {
  std::map<std::pair<Activity, uint32_t>, Total> totals;
  std::map<uint32_t, GpuUse> uses;
  recording.replay([&](const Event& event, const TracedProcess& /*process*/) {
    Total& total = totals[{event.activity, event.name}];
    ++total.count;
    total.total_ns += event.duration_ns();
    total.min_ns = std::min(total.min_ns, event.duration_ns());
    total.max_ns = std::max(total.max_ns, event.duration_ns());
    total.bytes += event.bytes;
    if (!event.on_gpu()) return;
    GpuUse& use = uses[event.device];
    use.all.add(event);
    if (event.activity == Activity::kMemset) return;
    (event.activity == Activity::kKernel ? use.kernels : use.copies).add(event);
    use.kernels_or_copies.add(event);
  });

  Summary summary;
  for (auto& [key, total] : totals) {
    total.activity = key.first;
    total.name = recording.names()[key.second];
    summary.totals.push_back(std::move(total));
  }
  std::ranges::stable_sort(summary.totals, std::greater(), &Total::total_ns);
  for (auto& [gpu, use] : uses) {
    use.gpu = recording.gpus()[gpu];
    summary.gpus.push_back(use);
  }
  std::ranges::stable_sort(summary.gpus, {}, [](const GpuUse& use) { return use.gpu.device; });
  return summary;
}

}  // namespace tenon::trace

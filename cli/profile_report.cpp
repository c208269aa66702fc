#include "profile_report.h"

#include <algorithm>

#include "base/format.h"
#include "console.h"
#include "io/text.h"
#include "json.h"
#include "trace/microseconds.h"

namespace tenon::cli {
namespace {

using trace::Activity;
using trace::Total;
using Rows = std::vector<std::vector<std::string>>;

/// Memsets are listed with the copies.
std::vector<Total> totals_of(const trace::Summary& summary, Activity activity) {
  std::vector<Total> totals;
  for (const Total& total : summary.totals)
    if ((total.activity == Activity::kMemset ? Activity::kCopy : total.activity) == activity) totals.push_back(total);
  return totals;
}

Total sum_of(std::span<const Total> totals) {
  Total sum;
  for (const Total& total : totals) {
    sum.count += total.count, sum.total_ns += total.total_ns, sum.bytes += total.bytes;
    sum.min_ns = std::min(sum.min_ns, total.min_ns), sum.max_ns = std::max(sum.max_ns, total.max_ns);
  }
  return sum;
}

std::string time_text(uint64_t nanoseconds) {
  const auto time = static_cast<double>(nanoseconds);
  if (time < 1e6) return format("{:.2f} us", time / 1e3);
  return time < 1e9 ? format("{:.2f} ms", time / 1e6) : format("{:.2f} s", time / 1e9);
}

std::string share_text(uint64_t part, uint64_t whole) {
  return format("{:.1f} %", whole == 0 ? 0 : 100.0 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string short_name(const std::string& symbol) {
  constexpr size_t kLongest = 100;
  std::string name = trace::demangled(symbol);
  if (name != symbol && name.starts_with("void ")) name.erase(0, name.find(' ') + 1);
  if (name.size() <= kLongest) return name;
  const std::vector<size_t> cuts = character_boundaries(name);
  return name.substr(0, *(std::ranges::upper_bound(cuts, kLongest) - 1)) + "...";
}

void print_totals(const trace::Summary& summary, Activity activity, std::string_view title, size_t top) {
  std::vector<Total> totals = totals_of(summary, activity);
  if (totals.empty()) return;
  const Total all = sum_of(totals);
  if (totals.size() > top + 1) {
    Total rest = sum_of(std::span(totals).subspan(top));
    rest.name = format("({} others)", totals.size() - top);
    totals.resize(top);
    totals.push_back(std::move(rest));
  }
  const bool moves = activity == Activity::kCopy;
  Rows rows = {{"Share", "Total", "Count", "Mean", "Min", "Max", moves ? "Size" : "", moves ? "Rate" : "", "Name"}};
  for (const Total& total : totals) {
    const auto bytes = static_cast<double>(total.bytes);
    const bool has_rate = moves && total.total_ns > 0;
    rows.push_back({share_text(total.total_ns, all.total_ns), time_text(total.total_ns), std::to_string(total.count),
                    time_text(total.total_ns / total.count), time_text(total.min_ns), time_text(total.max_ns),
                    moves ? format_bytes(bytes) : "",
                    has_rate ? format_bytes(1e9 * bytes / static_cast<double>(total.total_ns)) + "/s" : "",
                    short_name(total.name)});
  }
  print_line(format("\n{}: {} in {}", title, all.count, time_text(all.total_ns)));
  print_table(rows, "  ");
}

void print_use(const trace::GpuUse& use) {
  const uint64_t span = use.all.span_ns();
  print_line(format("\nGPU {} {}: {} from its first work to its last", use.gpu.device, printable(use.gpu.name.data()),
                    time_text(span)));
  const auto row = [&](const char* label, uint64_t part) {
    return std::vector<std::string>{label, time_text(part), share_text(part, span)};
  };
  print_table({row("Running kernels", use.kernels.covered_ns()), row("Copying", use.copies.covered_ns()),
               row("Both at once", use.overlap_ns()), row("Idle", use.idle_ns())},
              "  ");
}

Json time_json(uint64_t nanoseconds) { return Json::verbatim(trace::microseconds(nanoseconds)); }

Json total_json(const Total& total) {
  Json::Members members = {{"name", trace::demangled(total.name)},
                           {"count", total.count},
                           {"total_us", time_json(total.total_ns)},
                           {"min_us", time_json(total.min_ns)},
                           {"max_us", time_json(total.max_ns)}};
  if (total.activity == Activity::kKernel) members.emplace_back("symbol", total.name);
  if (total.activity == Activity::kCopy || total.activity == Activity::kMemset)
    members.emplace_back("bytes", total.bytes);
  return Json::object(members);
}

Json use_json(const trace::GpuUse& use) {
  return Json::object({{"device", use.gpu.device},
                       {"name", use.gpu.name.data()},
                       {"span_us", time_json(use.all.span_ns())},
                       {"kernels_us", time_json(use.kernels.covered_ns())},
                       {"copies_us", time_json(use.copies.covered_ns())},
                       {"overlap_us", time_json(use.overlap_ns())},
                       {"idle_us", time_json(use.idle_ns())}});
}

}  // namespace

void print_profile(const ProfileResult& result, size_t top) {
  print_totals(result.summary, Activity::kKernel, "Kernels", top);
  print_totals(result.summary, Activity::kCopy, "Copies", top);
  print_totals(result.summary, Activity::kCall, "CUDA calls", top);
  print_totals(result.summary, Activity::kRange, "NVTX ranges", top);
  std::ranges::for_each(result.summary.gpus, print_use);
}

void print_profile_json(const ProfileResult& result) {
  const auto list = [&](Activity activity) { return Json::array(totals_of(result.summary, activity), total_json); };
  const bool exited = result.ending.signal == 0;
  print_line(Json::object({{"exit_status", exited ? Json(result.ending.status) : Json()},
                           {"signal", exited ? Json() : Json(result.ending.signal)},
                           {"cuda_processes", result.processes},
                           {"lost_records", result.lost},
                           {"warnings", Json::array(result.warnings)},
                           {"gpus", Json::array(result.summary.gpus, use_json)},
                           {"kernels", list(Activity::kKernel)},
                           {"copies", list(Activity::kCopy)},
                           {"calls", list(Activity::kCall)},
                           {"ranges", list(Activity::kRange)}})
                 .text());
}

}  // namespace tenon::cli

// The options file of the command-line profiler.
#include <algorithm>

#include "harness.h"
#include "trace/log_lines.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  const trace::LogOptions options = trace::parse_log_options(input.text());
  const std::string header = trace::log_header(options, {}, 0);
  TENON_ASSERT(std::ranges::count(header, '\n') == 4 + options.csv + std::ssize(options.warnings));
  const std::string line = trace::log_line(options, {trace::Event(), input.text(), trace::TracedGpu()});
  TENON_ASSERT(line.find('\n') == line.size() - 1);
}

}  // namespace tenon::fuzz

// trtexec's flags, one a line.
#include "harness.h"
#include "io/text.h"
#include "trtexec/options.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  const std::vector<std::string_view> lines = split(input.text(), "\n");
  accepts([&] { trtexec::parse_options(std::vector<std::string>(lines.begin(), lines.end())); });
}

}  // namespace tenon::fuzz

// The names of inputs, and the text of a label that is drawn.
#include "base/address.h"

#include "harness.h"
#include "media/font.h"
#include "media/inputs.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  kind_of_input(input.text());
  scrubbed(input.text(), input.text());
  accepts([&] { TENON_ASSERT(parse_address(input.text()).url.find('\n') == std::string::npos); });
  Font().letter(input.text().substr(0, 100), 14);
}

}  // namespace tenon::fuzz

// A process that compiles what NvrtcPool sends to its standard input, until that ends.
#include <unistd.h>

#include <array>
#include <sstream>

#include "base/error.h"
#include "jit/messages.h"
#include "jit/nvrtc.h"

namespace tenon {
namespace {

Nvrtc::Output compile_request(const std::vector<std::string>& request) {
  static const Nvrtc kNvrtc({request.at(kLibraryPart), request.at(kBuiltinsPart)});
  std::vector<std::string> options;
  std::istringstream lines(request.at(kOptionLinesPart));
  for (std::string line; std::getline(lines, line);) options.push_back(line);
  std::vector<DeviceHeader> headers;
  for (size_t i = kFirstHeaderPart; i + 1 < request.size(); i += 2) headers.push_back({request[i], request[i + 1]});
  return kNvrtc.compile(request.at(kSourcePart), headers, request.at(kArchPart), std::move(options));
}

}  // namespace
}  // namespace tenon

int main() try {
  while (const auto request = tenon::receive_message(STDIN_FILENO)) {
    try {
      const tenon::Nvrtc::Output output = tenon::compile_request(*request);
      tenon::send_message(STDIN_FILENO, std::array<std::string_view, 2>{output.image, output.log});
    } catch (const tenon::Error&) {
      tenon::send_message(STDIN_FILENO, {});
    }
  }
  _exit(0);  // NVRTC's exit handlers only take time.
} catch (...) {
  return 1;
}

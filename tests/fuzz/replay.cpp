// fuzz_NAME MUTATIONS FILE...: without libFuzzer, runs the target on each file and on so many seeded changes to it.
#include <algorithm>
#include <array>
#include <cstdio>
#include <random>

#include "base/file.h"
#include "harness.h"

namespace {

std::string mutated(std::string text, std::mt19937_64& random) {
  constexpr std::array<char, 8> kEdges = {0, 1, '\x7F', '\x80', '\xFF', '-', '9', '"'};
  for (uint64_t changes = 1 + random() % 3; changes > 0 && !text.empty(); --changes) {
    const size_t at = random() % text.size(), from = random() % text.size(), length = 1 + random() % 8;
    switch (random() % 6) {
      case 0: text.erase(at, length); break;
      case 1: text.insert(at, text.substr(from, length)); break;
      case 2: text[at] = kEdges.at(random() % kEdges.size()); break;
      case 3: text[at] = static_cast<char>(text[at] + (random() % 2 == 0 ? 1 : -1)); break;
      case 4: text[at] = text[from]; break;
      default: text[at] = static_cast<char>(text[at] ^ 1 << random() % 8);
    }
  }
  return text;
}

void test(const std::string& text) {
  LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(text.data()), text.size());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("usage: fuzz_NAME MUTATIONS FILE...\n", stderr);
    return 2;
  }
  const int mutations = std::stoi(argv[1]);
  for (const char* path : std::span(argv, argc).subspan(2)) {
    const std::string original(tenon::map_file(path, "input").text());
    std::mt19937_64 random(original.size());
    for (int i = 0; i <= mutations; ++i) {
      // The last line names the input that failed.
      std::printf("%s, mutation %d\n", path, i);
      std::fflush(stdout);
      test(i == 0 ? original : mutated(original, random));
    }
  }
}

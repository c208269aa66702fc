// Prints the best class of each input, with nothing but the public headers and the shared library.
//   pipeline_example ENGINE INPUT...
#include <algorithm>
#include <iostream>

#include "tenon/pipeline.h"

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const auto print = [](tenon::FrameResult& result) {
    const std::span<float> scores = result.outputs.begin()->second.elements<float>();
    std::cout << result.frame.source << ' ' << std::ranges::max_element(scores) - scores.begin() << '\n';
  };
  try {
    tenon::Pipeline(tenon::Engine::load(argv[1])).process({argv + 2, argv + argc}, {.result = print});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

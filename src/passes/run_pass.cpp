#include "passes/run_pass.h"

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace tenon {

void watch_pass(std::string_view name, const Graph& graph, const std::function<void()>& rewrite) {
  const char* const path = std::getenv("TENON_DUMP_PASSES");
  const bool dumps = path != nullptr && *path != '\0';
  const std::string before = dumps ? to_string(graph) : "";
  rewrite();
  if (const std::string after = dumps ? to_string(graph) : ""; after != before) {
    std::ofstream file(path, std::ios::app);
    if (!(file << format("== after {}\n{}", name, after) << std::flush))
      fail(ErrorCode::kIo, "cannot write to {}; set TENON_DUMP_PASSES to a file in a folder that exists", quote(path));
  }
  if (!dumps && std::getenv("TENON_VERIFY_PASSES") == nullptr) return;
  try {
    verify(graph);
  } catch (const Error& error) {
    fail(ErrorCode::kInternal, "the pass {} left a broken graph: {}", name, error.what());
  }
}

}  // namespace tenon

// Looks at the graph after each pass, if the environment asks:
//   TENON_VERIFY_PASSES=1    verifies it, so that a broken graph is blamed on the pass that broke it
//   TENON_DUMP_PASSES=FILE   also appends it to the file, under the pass's name, whenever the pass changed it
#pragma once

#include <functional>
#include <string_view>
#include <type_traits>

#include "ir/graph.h"

namespace tenon {

/// Calls `rewrite`, which changes `graph`.
void watch_pass(std::string_view name, const Graph& graph, const std::function<void()>& rewrite);

/// Gives what the pass gives.
template <class Pass, class... Arguments>
auto run_pass(std::string_view name, Pass pass, Graph& graph, const Arguments&... arguments) {
  using Result = decltype(pass(graph, arguments...));
  if constexpr (std::is_void_v<Result>) {
    watch_pass(name, graph, [&] { pass(graph, arguments...); });
  } else {
    Result result = {};
    watch_pass(name, graph, [&] { result = pass(graph, arguments...); });
    return result;
  }
}

#define TENON_PASS(pass, ...) ::tenon::run_pass(#pass, pass, __VA_ARGS__)

}  // namespace tenon

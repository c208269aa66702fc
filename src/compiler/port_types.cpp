#include "compiler/port_types.h"

#include <algorithm>

#include "io/text.h"
#include "ir/builder.h"

namespace tenon {
namespace {

void check_names(const Graph& graph, const std::vector<NamedValue>& ports, const PortTypes& types,
                 std::string_view role) {
  for (const auto& [name, dtype] : types) {
    if (name.empty()) continue;
    const auto port = std::ranges::find(ports, name, &NamedValue::name);
    if (port == ports.end()) {
      fail(ErrorCode::kInvalidArgument, "a type was given for {}, but the model's {}s are {}", quote(name), role,
           join(ports, ", ", [](const NamedValue& each) { return quote(each.name); }));
    }
    const DType own = graph[port->value].dtype;
    if (!is_float(own) && own != dtype) {
      fail(ErrorCode::kInvalidArgument, "the {} {} is {}, and only one that holds floats can become {}", role,
           quote(name), name_of(own), name_of(dtype));
    }
  }
}

DType wanted_type(const Graph& graph, const NamedValue& port, const PortTypes& types) {
  const auto found = types.find(types.contains(port.name) ? port.name : "");
  return found != types.end() && is_float(graph[port.value].dtype) ? found->second : graph[port.value].dtype;
}

}  // namespace

DType parse_port_type(std::string_view name) {
  const std::string plain = lower_case(trim(name));
  if (plain == "uint8") return DType::kU8;
  if (plain == "float16" || plain == "fp16") return DType::kF16;
  if (plain == "bfloat16" || plain == "bf16") return DType::kBF16;
  if (plain == "float32" || plain == "fp32") return DType::kF32;
  fail(ErrorCode::kInvalidArgument, "an input or an output can become uint8, fp16, bf16 or fp32, not {}", quote(name));
}

void add_port_type(PortTypes& types, std::string_view text) {
  const size_t equals = text.rfind('=');
  const std::string name(equals == std::string_view::npos ? "" : text.substr(0, equals));
  types[name] = parse_port_type(text.substr(equals + 1));
}

void change_port_types(Graph& graph, const PortTypes& inputs, const PortTypes& outputs) {
  check_names(graph, graph.inputs, inputs, "input");
  check_names(graph, graph.outputs, outputs, "output");
  for (NamedValue& port : graph.inputs) {
    const DType dtype = wanted_type(graph, port, inputs);
    const Value inner = graph[port.value];
    if (dtype == inner.dtype) continue;
    const ValueId outer = graph.add_value(dtype, inner.shape, port.name);
    const Map conversion{cast(Expr::input(0, dtype), computed_type(inner.dtype))};
    graph.nodes.insert(graph.nodes.begin(), Node{conversion, {outer}, {port.value}, {port.name}});
    port.value = outer;
  }
  Builder builder(graph);
  for (NamedValue& port : graph.outputs) {
    const DType dtype = wanted_type(graph, port, outputs);
    if (dtype == graph[port.value].dtype) continue;
    Expr value = Expr::input(0, graph[port.value].dtype);
    // A plain cast would turn 254.9 into 254, and 256 into 0.
    if (dtype == DType::kU8) value = min(max(apply(ScalarOp::kRound, value), value.like(0)), value.like(255));
    builder.set_origins({port.name});
    // A cast to fp16 would be the model's own, whose infinities are no fault. Storing rounds the same way.
    port.value = builder.add(Map{cast(value, computed_type(dtype))}, {port.value}, dtype, graph[port.value].shape);
  }
}

}  // namespace tenon

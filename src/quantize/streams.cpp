#include "quantize/streams.h"

#include <algorithm>
#include <deque>

#include "edit/links.h"

namespace tenon::quantization {
namespace {

class StreamFinder {
 public:
  StreamFinder(const edit::Body& graph, const Placement& placement)
      : graph_(graph), placement_(placement), links_(graph) {}

  std::vector<Stream> find() {
    std::vector<Stream> streams;
    std::map<std::string, std::vector<int>> multiplied;
    for (const Layer& layer : placement_.layers) {
      const edit::Node& node = graph_.nodes[layer.node];
      if (layer.is_float()) continue;
      if (!node.is("Conv")) {
        multiplied[layer.input_tensor].push_back(layer.node);
      } else if (node.integer("group", 1) == 1 && !seen_.contains(layer.input_tensor)) {
        if (std::optional<Stream> stream = follow(layer.input_tensor)) streams.push_back(*std::move(stream));
      }
    }
    for (const auto& [tensor, readers] : multiplied) streams.push_back(before_products(tensor, readers));
    return streams;
  }

 private:
  /// Whether a positive factor on a channel of its data is the same factor on its result's.
  bool passes_factors(const edit::Node& node) const {
    if (node.is("Add")) return !graph_.constant(node.input(0)) && !graph_.constant(node.input(1));
    return node.is("Relu") || node.is("LeakyRelu") || node.is("Identity") || node.is("AveragePool") ||
           (node.is("MaxPool") && keeps_values(node));
  }

  /// The axis of the node's weights that has a slice for each input channel.
  std::optional<int> input_axis(const edit::Node& node) const {
    if (!is_plain_convolution(graph_, node)) return std::nullopt;
    const std::vector<int64_t>& shape = graph_.constant(node.input(1))->shape();
    const int64_t groups = node.integer("group", 1);
    if (groups == 1) return 1;
    return shape[0] == groups && shape[1] == 1 ? std::optional(0) : std::nullopt;
  }

  std::optional<Stream> follow(const std::string& first) {
    Stream stream{.is_convolved = true};
    std::deque<std::string> members = {first};
    seen_.insert(first);
    const auto join = [&](const std::string& tensor) {
      if (seen_.insert(tensor).second) members.push_back(tensor);
    };
    bool is_closed = true;
    for (size_t next = 0; next < members.size(); ++next) {
      const std::string& tensor = members[next];
      const std::vector<int> readers = value_readers(graph_, links_, tensor);
      const std::optional<int> producer = links_.producer(tensor);
      const edit::Node* const source = producer ? &graph_.nodes[*producer] : nullptr;
      bool is_entry = false;
      if (source && passes_factors(*source)) {
        std::ranges::for_each(source->inputs, join);
      } else if (source && is_plain_convolution(graph_, *source)) {
        stream.divided.push_back({*producer, 1});
        if (!source->input(2).empty()) stream.divided.push_back({*producer, 2});
      } else {
        // A Mul would keep a concatenation or a split from working on bytes.
        is_entry = true, is_closed = is_closed && !(source && keeps_values(*source));
        stream.entries.push_back({tensor, readers});
      }

      Crossing exit{tensor};
      for (const int reader : readers) {
        const edit::Node& node = graph_.nodes[reader];
        if (passes_factors(node)) {
          join(node.output());
        } else if (const std::optional<int> axis = input_axis(node)) {
          stream.multiplied.push_back({reader, 1, *axis});
        } else {
          is_closed = is_closed && !is_product(node);
          exit.readers.push_back(reader);
        }
      }
      // A tensor that is wanted both as it was and divided would be stored twice.
      if (links_.is_output(tensor) || (!exit.readers.empty() && (is_entry || exit.readers != readers)))
        is_closed = false;
      if (!exit.readers.empty()) stream.exits.push_back(exit);
      if (std::ranges::count(placement_.sites, tensor, &Site::tensor) > 0) stream.rounded.push_back(tensor);
    }
    return is_closed ? std::optional(stream) : std::nullopt;
  }

  Stream before_products(const std::string& tensor, const std::vector<int>& readers) const {
    Stream stream{.rounded = {tensor}};
    for (const int reader : readers)
      stream.multiplied.push_back({reader, 1, static_cast<int>(graph_.nodes[reader].integer("transB", 0) != 0)});
    const Factor& first = stream.multiplied.front();
    if (!links_.is_output(tensor) && value_readers(graph_, links_, tensor) == readers)
      stream.divided = norm_before(tensor, graph_.constant(graph_.nodes[first.node].input(1))->shape()[first.axis]);
    if (stream.divided.empty()) stream.entries = {{tensor, readers}};
    return stream;
  }

  std::optional<int> private_producer(const std::string& tensor) const {
    return links_.sole_consumer(tensor) ? links_.producer(tensor) : std::nullopt;
  }

  /// Its scale and shift, whether it is one node or ends in a Mul and an Add.
  std::vector<Factor> norm_before(const std::string& tensor, int64_t channels) const {
    std::vector<Factor> factors;
    const auto add = [&](int node, int input) {
      const Tensor* constant = graph_.constant(graph_.nodes[node].input(input));
      if (!constant || constant->rank() == 0 || constant->count() != channels || constant->shape().back() != channels)
        return false;
      factors.push_back({node, input, constant->rank() - 1});
      return true;
    };
    for (std::optional<int> at = links_.producer(tensor); at;) {
      const edit::Node& node = graph_.nodes[*at];
      if (node.is("LayerNormalization") || node.is("RMSNormalization")) {
        if (add(*at, 1) && (node.input(2).empty() || add(*at, 2))) return factors;
        break;
      }
      if (!(node.is("Mul") || node.is("Add")) || !(add(*at, 0) || add(*at, 1))) break;
      if (node.is("Mul")) return factors;
      at = private_producer(node.input(1 - factors.back().input));
    }
    return {};
  }

  const edit::Body& graph_;
  const Placement& placement_;
  edit::Links links_;
  std::set<std::string> seen_;
};

}  // namespace

std::vector<Stream> find_streams(const edit::Body& graph, const Placement& placement) {
  return StreamFinder(graph, placement).find();
}

bool is_plain_convolution(const edit::Body& graph, const edit::Node& node) {
  return node.is("Conv") && graph.constant(node.input(1)) && (node.input(2).empty() || graph.constant(node.input(2)));
}

std::vector<int> value_readers(const edit::Body& graph, const edit::Links& links, const std::string& tensor) {
  std::vector<int> readers;
  for (const int reader : links.consumers(tensor))
    if (!only_measures(graph.nodes[reader])) readers.push_back(reader);
  return readers;
}

void read_through(edit::Body& graph, edit::Names& names, const Crossing& crossing, const std::string& type,
                  const std::string& output, Tensor operand) {
  const std::string constant = edit::add_constant(graph, names, output + "_by", {std::move(operand)});
  for (const int reader : crossing.readers) edit::redirect_reads(graph.nodes[reader], {{crossing.tensor, output}});
  graph.nodes.push_back({.type = type,
                         .inputs = {crossing.tensor, constant},
                         .outputs = {output},
                         .name = names.fresh(output + "/" + type)});
}

Tensor along_channels(DType dtype, int trailing_axes, const std::vector<double>& values) {
  std::vector<int64_t> shape(1 + trailing_axes, 1);
  shape[0] = std::ssize(values);
  return tensor_from_doubles(dtype, shape, values);
}

}  // namespace tenon::quantization

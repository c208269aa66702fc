// f(matmul(x, a)), f(matmul(x, b)) -> slices of f(matmul(x, concat(a, b))), for constant weights
//
// The same for convolutions with one window. The activation f may be absent. A product stays apart if a slice would
// cost it a kernel: if its map has other inputs, or if it writes straight into an output or a concatenation.
// That of a few rows costs more than the copy does.
#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// Slices that start on multiples of this keep the 16-byte alignment that fast kernels want of their operands.
constexpr int64_t kChannelMultiple = 8;
constexpr size_t kMostSiblings = 32;

struct Sibling {
  const Node* product;
  const Node* activation;  ///< May be null.

  ValueId output() const { return (activation != nullptr ? activation : product)->output(); }
};

bool has_fixed_place(const Rewriter& r, ValueId id) {
  for (int views = 0; views < kMaxRank; ++views) {
    const std::vector<const Node*> readers = r.readers(id);
    if (r.is_output(id) || std::ranges::any_of(readers, [](const Node* node) { return node->as<Concat>(); }))
      return true;
    if (readers.size() != 1 || !(readers[0]->as<Reshape>() || readers[0]->as<Transpose>())) break;
    id = readers[0]->output();
  }
  return false;
}

int channel_axis(const Rewriter& r, const Node& product) {
  return product.as<Conv>() ? 1 : r.rank(product.output()) - 1;
}

std::optional<Sibling> as_sibling(const Rewriter& r, const Node& node) {
  if (!node.as<MatMul>() && !(node.as<Conv>() && node.as<Conv>()->groups == 1)) return std::nullopt;
  if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](ValueId id) { return r[id].constant.has_value(); }))
    return std::nullopt;
  // Empty weights may declare any number of channels, and each would get a bias.
  if (r[node.inputs[1]].constant->count() == 0) return std::nullopt;
  const Value& y = r[node.output()];
  if (!is_float(y.dtype) || !y.shape[channel_axis(r, node)].is_multiple_of(kChannelMultiple)) return std::nullopt;
  Sibling sibling = {&node, nullptr};
  const Node* reader = r.sole_reader(node.output());
  if (reader != nullptr && reader->as<Map>() && r[reader->output()].shape == y.shape) {
    const Expr& expr = reader->as<Map>()->expr;
    if (reader->inputs.size() != 1 || mentions(expr, Expr::Kind::kIndex) || mentions(expr, Expr::Kind::kFetch))
      return std::nullopt;
    sibling.activation = reader;
  }
  if (is_8_bit_number(r.dtype(sibling.output())) &&
      !y.shape[channel_axis(r, node)].is_multiple_of(2 * kChannelMultiple))
    return std::nullopt;
  const bool is_cheap_to_copy = node.as<MatMul>() && has_few_rows(y.shape) && !r.is_output(sibling.output());
  return has_fixed_place(r, sibling.output()) && !is_cheap_to_copy ? std::nullopt : std::optional(sibling);
}

bool is_same_axis(const WindowAxis& a, const WindowAxis& b) {
  return a.size == b.size && a.stride == b.stride && a.dilation == b.dilation && a.pad_before == b.pad_before;
}

bool is_same_step(const TapeStep& a, const TapeStep& b) {
  const auto content = [](const TapeStep& step) {
    const Expr::Data& e = *step.expr;
    return std::tuple(e.kind, e.type, e.op, e.cast_to, std::bit_cast<int64_t>(e.real), e.integer, e.size,
                      step.operands);
  };
  return content(a) == content(b);
}

bool go_together(const Rewriter& r, const Sibling& a, const Sibling& b) {
  const Node &left = *a.product, &right = *b.product;
  if (left.op.index() != right.op.index() || (a.activation == nullptr) != (b.activation == nullptr)) return false;
  if (left.is_scaled_product() != right.is_scaled_product()) return false;
  const auto but_channels = [&](ValueId id, int axis) {
    Shape shape = r.shape(id);
    shape[axis] = 1;
    return std::pair(r.dtype(id), shape);
  };
  const int axis = channel_axis(r, left), weights_axis = left.as<Conv>() ? 0 : axis;
  if (but_channels(a.output(), axis) != but_channels(b.output(), axis) ||
      but_channels(left.inputs[1], weights_axis).second != but_channels(right.inputs[1], weights_axis).second)
    return false;
  if (left.as<Conv>() && !std::ranges::equal(left.as<Conv>()->window, right.as<Conv>()->window, is_same_axis))
    return false;
  return a.activation == nullptr || std::ranges::equal(to_tape(a.activation->as<Map>()->expr),
                                                       to_tape(b.activation->as<Map>()->expr), is_same_step);
}

class SiblingMerger {
 public:
  explicit SiblingMerger(const Precisions& precisions) : precisions_(precisions) {}

  std::optional<ValueId> operator()(Rewriter& r, const Node& node) {
    if ((node.as<MatMul>() || node.as<Conv>()) && !families_of_.contains(node.inputs[0]))
      find_families(r, node.inputs[0]);
    const auto found = members_.find(&node);
    if (found == members_.end()) return std::nullopt;
    const auto [input, index, position] = found->second;
    Family& family = families_of_[input][index];
    if (family.members.size() < 2) return std::nullopt;
    if (!family.whole) family.whole = build(r, family.members);
    const int axis = channel_axis(r, *family.members[0].product);
    Dim start;
    for (size_t i = 0; i < position; ++i) start = start + r[family.members[i].output()].shape[axis];
    return r.slice(*family.whole, axis, start, r.shape(node.output())[axis]);
  }

 private:
  struct Family {
    std::vector<Sibling> members;
    std::optional<ValueId> whole;
  };

  void find_families(const Rewriter& r, ValueId input) {
    std::vector<Family>& families = families_of_[input];
    for (const Node* reader : r.readers(input)) {
      const std::optional<Sibling> sibling = reader->inputs[0] == input ? as_sibling(r, *reader) : std::nullopt;
      if (!sibling || r[sibling->output()].shape[channel_axis(r, *reader)] == 0) continue;
      const auto takes_it = [&](const Family& family) {
        const Sibling& first = family.members[0];
        return family.members.size() < kMostSiblings && go_together(r, first, *sibling) &&
               precisions_.of(first.product->origins) == precisions_.of(reader->origins);
      };
      // Only the newest are tried, which keeps the time linear.
      auto family = std::find_if(families.end() - std::min(families.size(), kMostSiblings), families.end(), takes_it);
      if (family == families.end()) family = families.emplace(family);
      members_[sibling->activation != nullptr ? sibling->activation : reader] = {input, family - families.begin(),
                                                                                 family->members.size()};
      family->members.push_back(*sibling);
    }
  }

  static ValueId join_constants(Rewriter& r, std::vector<ValueId> parts, int axis) {
    const DType first = r.dtype(parts[0]);
    if (std::ranges::any_of(parts, [&](ValueId id) { return r.dtype(id) != first; }))
      for (ValueId& id : parts) id = r.cast(id, computed_type(first));
    return r.concat(parts, axis);
  }

  static ValueId build(Rewriter& r, const std::vector<Sibling>& members) {
    const Node& first = *members[0].product;
    const int axis = channel_axis(r, first);
    std::vector<ValueId> weights, biases, scales;
    Shape shape = r.shape(first.output());
    shape[axis] = 0;
    for (const auto& [product, activation] : members) {
      const Dim channels = r[product->output()].shape[axis];
      shape[axis] = shape[axis] + channels;
      weights.push_back(product->inputs[1]);
      biases.push_back(product->bias() ? *product->bias()
                                       : r.constant(Tensor(r.dtype(first.output()), {channels.constant()})));
      if (product->is_scaled_product()) scales.push_back(*product->scale());
      r.absorb(*product);
      if (activation != nullptr) r.absorb(*activation);
    }
    std::vector<ValueId> inputs = {first.inputs[0], join_constants(r, weights, first.as<Conv>() ? 0 : axis)};
    if (std::ranges::any_of(members, [](const Sibling& member) { return member.product->bias().has_value(); }))
      inputs.push_back(join_constants(r, biases, 0));
    if (!scales.empty()) inputs.push_back(r.concat(scales, 0));
    const ValueId whole = r.add(first.op, inputs, r.dtype(first.output()), shape);
    const Node* activation = members[0].activation;
    return activation != nullptr ? r.add(activation->op, {whole}, r.dtype(activation->output()), shape) : whole;
  }

  const Precisions& precisions_;
  std::map<ValueId, std::vector<Family>> families_of_;
  /// By the last node of a sibling: its input, its family among that input's, and its place in the family.
  std::map<const Node*, std::tuple<ValueId, size_t, size_t>> members_;
};

}  // namespace

void merge_siblings(Graph& graph, const Precisions& precisions) { Rewriter::apply(graph, SiblingMerger(precisions)); }

}  // namespace tenon

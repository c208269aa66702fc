#include "onnx/forks.h"

#include <algorithm>

#include "onnx/agreement.h"
#include "onnx/conditions.h"
#include "onnx/host_steps.h"
#include "onnx/links.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

class Fork {
 public:
  Fork(Importer& importer, Scope& scope, std::span<const Node* const> nodes, const std::set<std::string>& wanted,
       Dim condition)
      : importer_(importer),
        scope_(scope),
        first_(*nodes.front()),
        n_(importer, scope, first_, {}),
        rest_(nodes.subspan(1)),
        wanted_(wanted),
        condition_(std::move(condition)) {
    take_inside(first_);
  }

  std::vector<const Node*> run() {
    for (size_t count = 1;; count += (count + 1) / 2) {
      extend_to(count);
      try {
        lower_on_trial(n_, [&] { return join(), true; });
        return {rest_.begin(), rest_.end()};
      } catch (const RanksDiffer& error) {
        if (rest_.empty())
          throw RanksDiffer(
              tenon::format("node {} ({}) gives a rank that only the run knows, and it reaches an output: {}",
                            quote(first_.label()), printable(first_.type), error.what()));
      } catch (const Error& error) {
        if (!open_branch_ || error.code() == ErrorCode::kUnsupported || !may_check(n_, condition_, 0)) throw;
        // The model itself fails with that answer, so only such runs are refused.
        check_in_run(n_, *open_branch_ ? condition_ : 1 - condition_,
                     tenon::format("its result to have the rank that later nodes take ({})", error.what()));
        inside_.insert(inside_.end(), rest_.begin(), rest_.end());
        return inside_;
      }
    }
  }

 private:
  void take_inside(const Node& node) {
    inside_.push_back(&node);
    made_inside_.insert(node.outputs.begin(), node.outputs.end());
  }

  /// Nodes that do not depend on the fork are lowered before it, and only once.
  void extend_to(size_t count) {
    for (; inside_.size() < count && !rest_.empty(); rest_ = rest_.subspan(1)) {
      const Node& node = *rest_.front();
      if (std::ranges::any_of(names_read(node), [&](const std::string& name) { return made_inside_.contains(name); })) {
        take_inside(node);
        continue;
      }
      try {
        importer_.lower_named(scope_, node);
      } catch (const Undecided&) {
        take_inside(node);
      }
    }
  }

  void join() {
    std::set<std::string> results = wanted_;
    for (const Node* node : rest_)
      for (std::string& name : names_read(*node)) results.insert(std::move(name));
    std::erase_if(results, [&](const std::string& name) { return !made_inside_.contains(name); });
    const std::vector<ValueId> values = host_branch(n_, condition_, [&](bool taken) { return branch(taken, results); });
    auto value = values.begin();
    for (const std::string& name : results) {
      importer_.graph()[*value].name = scope_.prefix + name;
      scope_.values[name] = *value++;
    }
  }

  std::vector<ValueId> branch(bool taken, const std::set<std::string>& results) {
    importer_.count_steps(std::ssize(inside_));
    const Body nothing_stored;
    Scope inner{.graph = nothing_stored, .parent = &scope_, .opset = scope_.opset, .prefix = scope_.prefix};
    open_branch_ = taken;
    importer_.lower_nodes(inner, inside_, results);
    open_branch_.reset();
    std::vector<ValueId> values;
    for (const std::string& name : results) {
      const Operand result = importer_.look_up(inner, name);
      const ValueId* value = std::get_if<ValueId>(&result);
      // A shape would become data if it left the branch.
      if (!rest_.empty() && (!value || is_shape(*value))) throw RanksDiffer(name);
      values.push_back(tensor_in(result));
    }
    return values;
  }

  bool is_shape(ValueId value) {
    return is_constant(n_.shape(value)) && product(n_.shape(value)).constant() <= 2 * int64_t{kMaxRank} &&
           importer_.folder().settled_dims(value);
  }

  Importer& importer_;
  Scope& scope_;
  const Node& first_;
  Lowering n_;
  std::span<const Node* const> rest_;
  const std::set<std::string>& wanted_;
  const Dim condition_;
  std::vector<const Node*> inside_;
  std::set<std::string> made_inside_;
  std::optional<bool> open_branch_;  ///< The one whose nodes are being lowered.
};

}  // namespace

std::optional<bool> known_answer(Lowering& n, const Dim& condition) {
  if (const std::optional<int64_t> value = value_in_branch(n, condition)) return *value != 0;
  if (is_checked(n, condition)) return false;
  return is_checked(n, 1 - condition) ? std::optional(true) : std::nullopt;
}

bool answer(Lowering& n, const Dim& condition) {
  if (const std::optional<bool> known = known_answer(n, condition)) return *known;
  if (!n.importer().size_rules())
    fail(ErrorCode::kUnsupported, "the rank of its output depends on a dynamic size. Give --shape fixed sizes");
  throw Undecided(condition);
}

std::vector<const Node*> lower_fork(Importer& importer, Scope& scope, std::span<const Node* const> nodes,
                                    const std::set<std::string>& wanted, const Dim& condition) {
  return Fork(importer, scope, nodes, wanted, condition).run();
}

}  // namespace tenon::onnx

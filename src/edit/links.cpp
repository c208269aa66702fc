#include "edit/links.h"

#include <algorithm>
#include <utility>

namespace tenon::edit {
namespace {

void rename(std::string& name, const Renaming& renaming) {
  if (const auto found = renaming.find(name); found != renaming.end()) name = found->second;
}

}  // namespace

void change_subgraphs(Node& node, const std::function<void(Body&)>& change) {
  for (auto& [name, attribute] : node.attributes) {
    auto* body = std::get_if<std::shared_ptr<const Body>>(&attribute);
    if (!body) continue;
    auto copy = std::make_shared<Body>(**body);
    change(*copy);
    *body = std::move(copy);
  }
}

void Names::take_all(const Body& body) {
  taken_.try_emplace("");
  for (const std::string& name : names_defined(body)) taken_.try_emplace(name);
  for (const Node& node : body.nodes) {
    taken_.try_emplace(node.name);
    for (const std::string& name : node.inputs) taken_.try_emplace(name);
    for (const Body* inner : subgraphs_of(node)) take_all(*inner);
  }
}

std::string Names::fresh(const std::string& wish) {
  std::string name = wish;
  while (!taken_.try_emplace(name).second) name = tenon::format("{}_{}", wish, ++taken_[wish]);
  return name;
}

std::string add_constant(Body& body, Names& names, const std::string& wish, Constant constant) {
  return body.initializers.emplace(names.fresh(wish), std::move(constant)).first->first;
}

void remove_dead_code(Body& body) {
  const std::vector<bool> is_live = onnx::find_needed(body, Links(body));
  std::vector<Node> live;
  std::unordered_set<std::string> needed;
  for (size_t i = 0; i < is_live.size(); ++i) {
    if (!is_live[i]) continue;
    for (std::string& name : names_read(body.nodes[i])) needed.insert(std::move(name));
    live.push_back(std::move(body.nodes[i]));
  }
  body.nodes = std::move(live);
  for (const Declaration& output : body.outputs) needed.insert(output.name);
  for (const Declaration& input : body.inputs) needed.insert(input.name);
  std::erase_if(body.initializers, [&](const auto& entry) { return !needed.contains(entry.first); });
}

void redirect_reads(Node& node, const Renaming& renaming) {
  for (std::string& name : node.inputs) rename(name, renaming);
  change_subgraphs(node, [&](Body& body) {
    Renaming visible = renaming;
    for (const std::string& name : names_defined(body)) visible.erase(name);
    for (Node& inner : body.nodes) redirect_reads(inner, visible);
    for (Declaration& output : body.outputs) rename(output.name, visible);
  });
}

void rename_values(Body& body, const Renaming& renaming) {
  for (Node& node : body.nodes) {
    redirect_reads(node, renaming);
    for (std::string& name : node.outputs) rename(name, renaming);
  }
  for (auto* list : {&body.inputs, &body.outputs, &body.declarations})
    for (Declaration& declaration : *list) rename(declaration.name, renaming);
  for (auto old = std::exchange(body.initializers, {}); !old.empty();) {
    auto entry = old.extract(old.begin());
    rename(entry.key(), renaming);
    body.initializers.insert(std::move(entry));
  }
}

}  // namespace tenon::edit

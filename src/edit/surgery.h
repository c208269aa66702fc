// The edits behind OnnxModel, whose header describes them. One that throws may leave the model half changed.
#pragma once

#include "edit/links.h"

namespace tenon::edit {

using NameList = std::vector<std::string>;

/// Whether an input, an initializer or a node of the graph gives a value of that name.
bool has_value(const Body& graph, const std::string& name);

void extract(Model& model, const NameList& inputs, const NameList& outputs);
void expose(Model& model, const NameList& names);
void rename(Model& model, const Renaming& renaming);
/// `node` takes the place of what computes its outputs from its inputs.
void replace(Model& model, Node node);

/// Splits a name such as "com.example.Gelu" into the node's domain and type, and adds the domain to the model's.
void set_operator(Node& node, const std::string& name, Model& model);

void set_input_shapes(Model& model, const std::map<std::string, std::vector<Extent>>& shapes);
void make_batch_dynamic(Model& model, const std::string& size_name);
/// Opens the first axis of these inputs, which all fix it at one size, and mends the nodes that spell that size out.
/// Throws unless a run on the CPU shows that each sample keeps its result.
void widen_batch(Model& model, const NameList& inputs, const std::string& size_name);

/// Drops the sizes that the graph declares for anything but its inputs.
void forget_shapes(Body& graph);

}  // namespace tenon::edit

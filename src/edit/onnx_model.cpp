#include "edit/files.h"
#include "edit/public_forms.h"
#include "edit/rewrites.h"
#include "edit/surgery.h"
#include "edit/types.h"
#include "onnx/import.h"

namespace tenon {
namespace {

/// Changes a copy, so that a failure loses nothing.
void change(std::shared_ptr<const edit::Model>& model, const std::function<void(edit::Model&)>& how) {
  auto copy = std::make_shared<edit::Model>(*model);
  how(*copy);
  model = std::move(copy);
}

edit::NameList names_of(const std::vector<edit::Declaration>& declarations) {
  edit::NameList names;
  for (const edit::Declaration& declaration : declarations) names.push_back(declaration.name);
  return names;
}

}  // namespace

OnnxModel::OnnxModel(edit::Model model) : model_(std::make_shared<const edit::Model>(std::move(model))) {}

OnnxModel OnnxModel::load(const std::string& path) { return OnnxModel(edit::load_model(read_model(path))); }

OnnxModel OnnxModel::from_bytes(std::string bytes) {
  return OnnxModel(edit::load_model({"the bytes given", Bytes::own(std::move(bytes))}));
}

void OnnxModel::save(const std::string& path) const { edit::save_model(*model_, path); }

std::string OnnxModel::to_bytes() const {
  const SourceModel source = edit::to_source(*model_);
  if (!source.external_data.empty())
    fail(ErrorCode::kUnsupported, "the model's weights do not fit in one ONNX file. Save it to a path instead");
  return std::string(source.onnx.text());
}

std::vector<std::string> OnnxModel::input_names() const { return names_of(model_->graph.inputs); }
std::vector<std::string> OnnxModel::output_names() const { return names_of(model_->graph.outputs); }

std::vector<TensorDeclaration> OnnxModel::tensors() const {
  const edit::Types types = edit::infer_types(*model_);
  edit::NameList names = input_names();
  for (const edit::Node& node : model_->graph.nodes)
    names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  std::vector<TensorDeclaration> tensors;
  for (const std::string& name : names)
    if (const edit::TensorType* type = types.find(name))
      tensors.push_back(edit::to_public(declare(name, *type, types)));
  return tensors;
}

void OnnxModel::extract(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) {
  change(model_, [&](edit::Model& model) { edit::extract(model, inputs, outputs); });
}

void OnnxModel::expose(const std::vector<std::string>& names) {
  change(model_, [&](edit::Model& model) { edit::expose(model, names); });
}

void OnnxModel::rename(const std::map<std::string, std::string>& new_names) {
  change(model_, [&](edit::Model& model) { edit::rename(model, {new_names.begin(), new_names.end()}); });
}

void OnnxModel::set_input_shapes(const std::map<std::string, std::vector<DeclaredSize>>& shapes) {
  std::map<std::string, std::vector<edit::Extent>> extents;
  for (const auto& [name, shape] : shapes) extents[name] = edit::to_extents(shape);
  change(model_, [&](edit::Model& model) { edit::set_input_shapes(model, extents); });
}

void OnnxModel::make_batch_dynamic(const std::string& size_name) {
  change(model_, [&](edit::Model& model) { edit::make_batch_dynamic(model, size_name); });
}

void OnnxModel::replace(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
                        const std::string& op, const AttributeMap& attributes) {
  change(model_, [&](edit::Model& model) {
    edit::Node node{.inputs = inputs, .outputs = outputs};
    edit::set_operator(node, op, model);
    edit::set_attributes(node, attributes);
    edit::replace(model, std::move(node));
  });
}

void OnnxModel::simplify() { change(model_, edit::simplify); }

}  // namespace tenon

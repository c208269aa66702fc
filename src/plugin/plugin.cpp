#include "tenon/plugin.h"

#include "edit/surgery.h"
#include "io/text.h"
#include "onnx/plugin_text.h"
#include "plugin/function.h"

namespace tenon {

Plugin Plugin::from_cuda(std::string_view source, std::string_view file, int first_line) {
  Plugin plugin;
  plugin.cuda_ = onnx::with_origin(source, file, first_line);
  plugin.name_ = onnx::parse_plugin(plugin.cuda_).name;
  return plugin;
}

Plugin Plugin::load(const std::string& path) { return from_cuda(read_text_file(path, "plugin"), path); }

Plugin Plugin::from_composition(const std::string& name, const OnnxModel& graph, const AttributeMap& defaults) {
  Plugin plugin;
  plugin.name_ = name;
  // PyTorch's way to write it.
  if (const size_t colons = name.find("::"); colons != std::string::npos)
    plugin.name_ = format("{}.{}", name.substr(0, colons), name.substr(colons + 2));
  plugin.defaults_ = defaults;
  return plugin.with_composition(graph);
}

Plugin Plugin::with_composition(const OnnxModel& graph) const {
  Plugin plugin = *this;
  plugin.composition_ = graph;
  return plugin;
}

OnnxModel Plugin::add_to(const OnnxModel& model) const {
  edit::Model changed = model.content();
  const std::string key = std::string(onnx::kPluginKeyPrefix) + name_;
  edit::Node like;
  edit::set_operator(like, name_, changed);
  if (cuda_.empty())
    changed.metadata.erase(key);
  else
    changed.metadata[key] = cuda_;
  changed.own_cuda.push_back(cuda_);
  if (composition_) add_composition(changed, name_, composition_->content(), defaults_);
  return OnnxModel(std::move(changed));
}

}  // namespace tenon

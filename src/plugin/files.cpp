#include "plugin/files.h"

#include <unistd.h>

#include "edit/files.h"
#include "io/text.h"
#include "onnx/import.h"
#include "onnx/plugin_text.h"
#include "plugin/function.h"
#include "tenon/plugin.h"

namespace tenon {
namespace {

bool is_cuda(const std::string& entry) { return plugin_path(entry) == entry && !lower_case(entry).ends_with(".onnx"); }

void add_definitions(edit::Model& model, edit::Model library) {
  bool has_any = !library.functions.empty();
  for (edit::Function& function : library.functions) add_function(model, std::move(function));
  for (const auto& [key, text] : library.metadata)
    if (key.starts_with(onnx::kPluginKeyPrefix)) model.metadata[key] = text, has_any = true;
  if (has_any) return;
  fail(ErrorCode::kInvalidArgument, "{} defines no operator. To make its graph one, name it: com.example.Name={}",
       quote(library.name), printable(library.name));
}

void add_plugin_files(edit::Model& model, const std::vector<std::string>& entries) {
  // The sources first, since they declare the attributes that a composition may take.
  for (const std::string& entry : entries)
    if (is_cuda(entry)) model = Plugin::load(entry).add_to(OnnxModel(model)).content();
  for (const std::string& entry : entries) {
    if (is_cuda(entry)) continue;
    const OnnxModel file = OnnxModel::load(plugin_path(entry));
    if (plugin_path(entry) == entry)
      add_definitions(model, file.content());
    else
      add_composition(model, Plugin::from_composition(entry.substr(0, entry.find('=')), file).name(), file.content(),
                      {});
  }
}

}  // namespace

std::string plugin_path(const std::string& entry) {
  return access(entry.c_str(), F_OK) == 0 ? entry : entry.substr(entry.find('=') + 1);
}

SourceModel with_plugin_files(const SourceModel& source, const std::vector<std::string>& entries) {
  if (entries.empty()) return source;
  edit::Model model = edit::load_model(source);
  add_plugin_files(model, entries);
  SourceModel changed = edit::to_source(model);
  changed.name = source.name;
  return changed;
}

}  // namespace tenon

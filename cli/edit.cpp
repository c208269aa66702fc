#include <algorithm>

#include "console.h"
#include "edit/files.h"
#include "edit/public_forms.h"
#include "edit/surgery.h"
#include "io/text.h"
#include "json.h"
#include "options.h"
#include "values.h"

namespace tenon::cli {
namespace {

constexpr const char* kEdits[] = {"--from",          "--to",       "--replace", "--expose", "--rename", "--shape",
                                  "--dynamic-batch", "--simplify", "--plugin"};

struct Edits {
  std::map<std::string, std::vector<DeclaredSize>> shapes;
  std::map<std::string, std::string> new_names;
  AttributeMap attributes;
};

Edits edits_from(const Arguments& arguments) {
  if (!arguments.has("--output") && !arguments.has("--list")) wrong_usage("give the file to write with -o, or --list");
  const auto is_given = [&](const char* option) { return arguments.has(option); };
  if (!arguments.has("--list") && std::ranges::none_of(kEdits, is_given))
    wrong_usage("give at least one edit: {}", join(kEdits, ", "));
  if (arguments.has("--replace") && !(arguments.has("--from") && arguments.has("--to")))
    wrong_usage("--replace needs --from and --to, the tensors that the part to replace reads and writes");
  if (arguments.has("--attribute") && !arguments.has("--replace")) wrong_usage("--attribute goes with --replace");

  Edits edits{.new_names = named_values(arguments, "--rename", "old=new", true)};
  for (const auto& [name, text] : named_values(arguments, "--attribute", "alpha=0.1", false))
    edits.attributes[name] = edit::parse_attribute_value(text);
  for (const auto& entry : named_values(arguments, "--shape", "x=8x3x224x224", true))
    edits.shapes[entry.first] = parse_option("--shape", [&] { return edit::parse_declared_shape(entry.second); });
  return edits;
}

/// A value is a list only if it is not itself a tensor's name.
std::vector<std::string> tensors_from(const Arguments& arguments, const std::string& option, const OnnxModel& model) {
  std::vector<std::string> names;
  for (const std::string& text : arguments.all(option)) {
    if (edit::has_value(model.content().graph, text)) {
      names.push_back(text);
    } else {
      for (const std::string_view name : split(text, ",")) names.emplace_back(name);
    }
  }
  return names;
}

void apply(const Arguments& arguments, const Edits& edits, OnnxModel& model) {
  const std::vector<std::string> from = tensors_from(arguments, "--from", model);
  const std::vector<std::string> to = tensors_from(arguments, "--to", model);
  const std::optional<std::string> replacement = arguments.get("--replace");
  if (!replacement && !(from.empty() && to.empty())) model.extract(from, to);
  if (arguments.has("--expose")) model.expose(tensors_from(arguments, "--expose", model));
  if (!edits.shapes.empty()) model.set_input_shapes(edits.shapes);
  if (arguments.has("--dynamic-batch")) model.make_batch_dynamic();
  if (replacement) model.replace(from, to, *replacement, edits.attributes);
  if (!edits.new_names.empty()) model.rename(edits.new_names);
  if (arguments.has("--simplify")) model.simplify();
}

struct Row {
  std::string name, origin;
  std::optional<TensorDeclaration> type;
};

std::string type_text(const std::optional<TensorDeclaration>& type) {
  if (!type) return "unknown";
  const auto show = [](const DeclaredSize& size) {
    const std::string* name = std::get_if<std::string>(&size);
    return !name ? std::to_string(std::get<int64_t>(size)) : name->empty() ? "?" : *name;
  };
  return format("{}[{}]", name_of(type->dtype), join(type->shape, ", ", show));
}

Json to_json(const Row& row) {
  const auto size_json = [](const DeclaredSize& size) {
    const std::string* name = std::get_if<std::string>(&size);
    return !name ? Json(std::get<int64_t>(size)) : Json::or_null(*name);
  };
  return Json::object({{"name", row.name},
                       {"dtype", row.type ? Json(name_of(row.type->dtype)) : Json()},
                       {"shape", row.type ? Json::array(row.type->shape, size_json) : Json()},
                       {"operator", Json::or_null(row.origin)}});
}

void report(const Arguments& arguments, const OnnxModel& model, size_t nodes_before) {
  const std::vector<edit::Node>& nodes = model.content().graph.nodes;
  std::map<std::string, Row> by_name;
  for (const TensorDeclaration& tensor : model.tensors()) by_name[tensor.name].type = tensor;
  std::vector<std::string> all = model.input_names();
  for (const edit::Node& node : nodes) {
    for (const std::string& name : node.outputs) {
      by_name[name].origin = node.domain.empty() ? node.type : node.domain + "." + node.type;
      if (!name.empty()) all.push_back(name);
    }
  }
  const auto row = [&](const std::string& name) { return Row{name, by_name[name].origin, by_name[name].type}; };

  if (arguments.has("--json")) {
    const auto entry = [&](const std::string& name) { return to_json(row(name)); };
    Json::Members members = {{"inputs", Json::array(model.input_names(), entry)},
                             {"outputs", Json::array(model.output_names(), entry)},
                             {"nodes", nodes.size()},
                             {"nodes_before", nodes_before}};
    if (arguments.has("--list")) members.emplace_back("tensors", Json::array(all, entry));
    return print_line(Json::object(members).text());
  }
  std::vector<std::vector<std::string>> table;
  for (const std::string& name : arguments.has("--list") ? all : model.input_names())
    table.push_back({row(name).origin.empty() ? "input" : row(name).origin, name, type_text(row(name).type)});
  for (const std::string& name : model.output_names()) table.push_back({"output", name, type_text(row(name).type)});
  print_table(table);
  print_line(nodes.size() == nodes_before ? number_of(nodes.size(), "node")
                                          : format("{}, from {}", number_of(nodes.size(), "node"), nodes_before));
}

int edit_model(const Arguments& arguments) {
  const Edits edits = edits_from(arguments);
  const ModelFile file = ModelFile::open(*arguments.get("MODEL"));
  const std::optional<std::string> output = arguments.get("--output");
  if (output) check_not_an_input(*output, arguments, file);
  OnnxModel model(edit::load_model(with_plugins(file, {.plugin_files = arguments.all("--plugin")}).source()));
  const size_t nodes_before = model.content().graph.nodes.size();
  apply(arguments, edits, model);
  if (output) model.save(*output);
  report(arguments, model, nodes_before);
  return kDone;
}

}  // namespace

Command edit_command() {
  return {"edit",
          "Cut, reshape, rename or simplify an ONNX model",
          {{{"MODEL", "MODEL", "An ONNX model"},
            {"-o,--output", "FILE", "The ONNX file to write"},
            {"--list", "", "Show every tensor's name, type and shape, after any edits"},
            plugin_option(),
            json_option()},
           in_group("Edits",
                    {{"--from", "TENSORS", "Cut the model so that these become inputs", true},
                     {"--to", "TENSORS", "Cut the model so that these are its outputs", true},
                     {"--expose", "TENSORS", "Add these to the outputs", true},
                     {"--shape", "NAME=SHAPE", "An input's new shape: x=8x3x224x224, or x=batch,3,height,width", true},
                     {"--dynamic-batch", "", "Open the inputs' first axis, and mend the nodes that fix it"},
                     {"--replace", "OPERATOR", "Put one node, such as com.example.Gelu, between --from and --to"},
                     {"--attribute", "NAME=VALUE", "An attribute of that node: 1, 1.0, text, or a list as 1,2", true},
                     {"--rename", "OLD=NEW", "Rename a tensor", true},
                     {"--simplify", "", "Fold constants and batch norms; drop nodes that do nothing"}})},
          edit_model};
}

}  // namespace tenon::cli

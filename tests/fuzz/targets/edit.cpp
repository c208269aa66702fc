// An ONNX model through the editor and out again, and the text of the editor's options.
#include "edit/files.h"
#include "edit/public_forms.h"
#include "edit/rewrites.h"
#include "harness.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  accepts([&] { edit::parse_declared_shape(input.text()); });
  edit::parse_attribute_value(input.text());
  const SourceModel source = {"model", input, {{"weights.bin", Bytes::own(std::string(256, '\1'))}}};
  edit::Model model;
  if (!accepts([&] { model = edit::load_model(source); })) return;
  accepts([&] { edit::raise_opset(model, 19); });
  if (accepts([&] { edit::simplify(model); })) accepts([&] { edit::load_model(edit::to_source(model)); });
}

}  // namespace tenon::fuzz

// The values of --shape, --layer-precision and the preprocessing options, and the options that hosts give as text.
#include "compiler/build_options.h"
#include "harness.h"
#include "hosts/text_options.h"
#include "perception/image_stage.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  std::string shape;
  if (accepts([&] { shape = format_shape_range(parse_shape_range(input.text())); }))
    TENON_ASSERT(format_shape_range(parse_shape_range(shape)) == shape);
  accepts([&] { parse_layer_precision(input.text()); });
  for (const char* name : {"shapes", "layer_precisions", "max_sizes", "input_types", "check", "samples"})
    accepts([&] { read_text_options({{name, std::string(input.text())}}); });
  for (const std::string_view key : kPreprocessingKeys) {
    ImageChoices choices;
    Preprocessing chosen;
    if (!accepts([&] { choose(choices, key, input.text()); })) continue;
    if (accepts([&] { chosen = resolve(choices, {.port = {"x", DType::kF32, {1, 3, 224, 224}}}); }))
      choose(choices, key, format_choice(chosen, key));
  }
}

}  // namespace tenon::fuzz

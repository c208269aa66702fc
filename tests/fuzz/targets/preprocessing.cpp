// Preprocessing and labels: as files, as a model's metadata and as an engine saves them.
#include <nlohmann/json.hpp>

#include "harness.h"
#include "io/text.h"
#include "perception/image_config.h"
#include "perception/image_stage.h"
#include "perception/labels.h"
#include "perception/literals.h"

namespace tenon::fuzz {

namespace {

void use(const ImageChoices& choices) {
  const Preprocessing chosen = resolve(choices, {.port = {"x", DType::kF32, {1, 3, 224, 224}}});
  describe_defaults(chosen);
  TENON_ASSERT(accepts([&] { TENON_ASSERT(load_preprocessing(save_preprocessing(chosen)) == chosen); }));
}

}  // namespace

void test_one(const Bytes& input) {
  const std::string text(input.text());
  accepts([&] { use(parse_image_config(read_text_file(as_file(input), "configuration"), "it", {224, 224})); });
  accepts([&] { save_labels(read_labels(as_file(input))); });
  accepts([&] { use(choices_from_settings({{std::string(kPreprocessingTopic), text}})); });
  accepts([&] { parse_yaml(text, "it"); });
  accepts([&] { load_labels(text); });
  for (const char* key : {"names", "Image.BitmapPixelFormat", "Image.NominalPixelRange"})
    accepts([&] { use(choices_from_metadata({{key, text}})); });
}

}  // namespace tenon::fuzz

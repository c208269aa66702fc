// The build options that an engine saves. Whatever is read must survive being saved again.
#include "compiler/build_options.h"

#include "harness.h"

namespace tenon::fuzz {

namespace {

std::string saved_again(std::string_view text) {
  const EngineContents contents = {.settings = {{std::string(kBuildTopic), std::string(text)}}};
  return save_build_options(saved_build_options(EngineFile(serialize_engine(contents), "engine")));
}

}  // namespace

void test_one(const Bytes& input) {
  std::string saved;
  if (accepts([&] { saved = saved_again(input.text()); })) TENON_ASSERT(saved_again(saved) == saved);
}

}  // namespace tenon::fuzz

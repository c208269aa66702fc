// What a build saves: its options, the record of its check, and the verdict in the cache. Whatever is read must survive
// being saved again.
#include "compiler/build_options.h"

#include "compiler/check/verdict.h"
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

  CheckRecord record;
  if (accepts([&] { record = read_check_record(input.text()); })) {
    TENON_ASSERT(read_check_record(save_check_record(record)).passed() == record.passed());
    const std::string described = describe_check(record, "sm_80");
    TENON_ASSERT(printable(described) == described);
  }
  // A damaged one is a miss, so not even a refusal may be thrown.
  if (const std::optional<Verdict> verdict = read_verdict(input.text()))
    TENON_ASSERT(read_verdict(save_verdict(*verdict)).value().widened == verdict->widened);
}

}  // namespace tenon::fuzz

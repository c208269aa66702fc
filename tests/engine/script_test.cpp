#include <random>

#include "engine/codec.h"
#include "engine/validate.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

/// One host step of each kind, with no field left at its default.
Plan scripted_plan() {
  const std::vector<Symbol> symbols = {{0, "batch", 1, 2, 8}, {1, "limit", 0, 1, 9}, {2, "count", 0, 1, 9}};
  return {.kernels = {{"k", Bytes::own(std::string("code"))}},
          .programs = {
              {.name = "network",
               .signature = {symbols, {{"x", DType::kI64, {Dim(symbols[0])}}}, {{"y", DType::kF32, {Dim(symbols[2])}}}},
               .arena_bytes = 256,
               .steps = {{.threads = 1}, {.threads = 1}, {.threads = 1, .dependencies = {1}}},
               .script = {Segment{0, 1}, Readback{{Address::Space::kInput, 0, 8}, 1}, Assignment{{2, 1}},
                          Skip{Dim(symbols[1]) - Dim(symbols[2]), 6}, Segment{1, 3}, Repeat{2, 3}}}}};
}

TEST(Script, ReadsBackEveryField) {
  const Plan plan = decode_plan(encode(scripted_plan()));
  validate(plan, 0);
  const std::vector<HostStep>& script = plan.programs[0].script;
  ASSERT_EQ(script.size(), 6);
  EXPECT_EQ(std::get<Readback>(script[1]).from.offset_bytes, 8);
  EXPECT_EQ(std::get<Readback>(script[1]).symbol, 1);
  EXPECT_EQ(std::get<Assignment>(script[2]).at(0).symbol, 2);
  EXPECT_EQ(std::get<Assignment>(script[2]).at(0).value, 1);
  EXPECT_EQ(std::get<Skip>(script[3]).unless.to_string(), "limit - count");
  EXPECT_EQ(std::get<Skip>(script[3]).target, 6);
  EXPECT_EQ(std::get<Segment>(script[4]).end, 3);
  EXPECT_EQ(std::get<Repeat>(script[5]).counter, 2);
  EXPECT_EQ(std::get<Repeat>(script[5]).target, 3);
}

TEST(Script, NamesWhatIsWrong) {
  const auto fault = [](size_t at, const HostStep& step) {
    Plan plan = scripted_plan();
    std::vector<HostStep>& script = plan.programs[0].script;
    script.resize(std::max(script.size(), at + 1));
    script[at] = step;
    return error_of(ErrorCode::kInvalidFile, [&] { validate(plan, 0); });
  };
  for (const Segment segment : {Segment{0, 3}, Segment{2, 3}, Segment{1, 0}, Segment{1, 4}})
    EXPECT_THAT(fault(4, segment), HasSubstr("host step 4 of program 'network' launches steps that are not the next"));
  EXPECT_THAT(fault(4, Segment{1, 2}), HasSubstr("no segment launches"));
  EXPECT_THAT(fault(2, Segment{1, 2}), HasSubstr("not the next"));
  for (const int symbol : {-1, 0, 3}) {
    EXPECT_THAT(fault(1, Readback{{}, symbol}), HasSubstr("not its to set"));
    EXPECT_THAT(fault(2, Assignment{{symbol, 0}}), HasSubstr("not its to set"));
    EXPECT_THAT(fault(5, Repeat{symbol, 3}), HasSubstr("not its to set"));
  }
  for (const Address::Space space : {Address::Space::kConstants, Address::Space::kInput, Address::Space::kOutput})
    EXPECT_THAT(fault(1, Readback{{space, 1}, 1}), HasSubstr("memory that does not exist"));
  for (const int target : {-1, 3, 7}) EXPECT_THAT(fault(3, Skip{0, target}), HasSubstr("not a later one"));
  for (const int target : {-1, 5}) EXPECT_THAT(fault(5, Repeat{2, target}), HasSubstr("not an earlier one"));
  EXPECT_THAT(fault(5, Repeat{2, 2}), HasSubstr("sets its own counter"));
  EXPECT_THAT(fault(6, Repeat{1, 4}), HasSubstr("starts inside another"));

  Plan plan = scripted_plan();
  plan.programs[0].steps[1].dependencies = {0};
  EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [&] { validate(plan, 0); }), HasSubstr("another segment"));
}

TEST(Script, SurvivesDamage) {
  const std::string whole(encode(scripted_plan()).text());
  std::mt19937 random(3);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string changed = whole;
    changed[random() % whole.size()] = static_cast<char>(random());
    try {
      validate(decode_plan(Bytes::own(changed)), 0);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace tenon::testing

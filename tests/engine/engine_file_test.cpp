#include "engine/engine_file.h"

#include <cstring>
#include <random>

#include "base/hash.h"
#include "base/version.h"
#include "engine/codec.h"
#include "engine/migration.h"
#include "engine/sections.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

Bytes text(std::string content) { return Bytes::own(std::move(content)); }

/// No field is left at its default.
Plan sample_plan() {
  const Symbol batch = {0, "batch", 1, 8, 64};
  const Dim n(batch);
  const TensorMapRecipe recipe = {{Address::Space::kInput, 1, 16},
                                  DType::kF32,
                                  true,
                                  {64, 7, n},
                                  {256, 1792},
                                  {32, 128},
                                  {1, 2, 1},
                                  128,
                                  true,
                                  {-1},
                                  {-2}};
  const Step first = {.kernel = 1, .threads = 32, .arguments = {Address{Address::Space::kConstants, 0, 4}}};
  Step second = {0,    {ceil_div(n * 49, 128), 2, 3},
                 n,    160,
                 2,    70000,
                 true, {recipe, Scalar{n * n + 1, 8}, Address{Address::Space::kOutput, 0, n * 4}},
                 {0},  {"conv", "wgmma", {"a", "b"}, 1e9, 2e6, 3.5}};
  second.info.primitive = "conv", second.info.method = "wgmma";
  const Signature signature = {
      {batch}, {{"u", DType::kU8, {}}, {"x", DType::kF32, {n, 448}}}, {{"y", DType::kF16, {n * 2}}}};
  return {"sm_90a",
          "H100",
          13000,
          70000,
          true,
          {{"k0", text("code")}, {"k1", text("more code")}},
          text("weights"),
          {{"network", signature, 4096, {first, second}}, {"preprocess"}}};
}

EngineContents sample() {
  Plan other = sample_plan();
  other.arch = "sm_80";
  other.constants = text("other weights");
  return {SourceModel{"model.onnx", text("onnx"), {{"a.bin", text("aaa")}, {"b.bin", text("")}}},
          {{"options", "{}"}, {"labels", std::string("a\0b", 3)}},
          {sample_plan(), other}};
}

EngineContents read_all(const Bytes& bytes) {
  const EngineFile file(bytes, "a.engine");
  EngineContents contents = {.settings = file.settings()};
  if (file.has_source()) contents.source = file.source();
  for (int index = 0; index < file.plan_count(); ++index) contents.plans.push_back(file.plan(index));
  return contents;
}

std::string refusal(const Bytes& bytes) {
  return error_of(ErrorCode::kInvalidFile, [&] { read_all(bytes); });
}

/// With correct checksums, whatever the sections hold.
Bytes file_of(const std::vector<Section>& sections, uint32_t format_version = kEngineFormat) {
  std::string all;
  const auto append = [&](std::span<const std::byte> bytes) { all += Bytes(nullptr, bytes).text(); };
  write_sections(sections, append, format_version);
  return text(all);
}

std::vector<Section> sections_with(Bytes plan) {
  return {{SectionKind::kManifest, 0, encode(Manifest{})},
          {SectionKind::kPlan, 0, std::move(plan)},
          {SectionKind::kConstants, 0, text("weights")}};
}

TEST(EngineFile, ReadsBackEveryField) {
  const TemporaryFolder folder;
  AtomicFile output(folder / "a.engine");
  write_engine(sample(), output);
  output.commit();
  const EngineFile file = EngineFile::open(folder / "a.engine");
  EXPECT_EQ(file.written_by(), version());
  EXPECT_EQ(file.settings(), sample().settings);
  EXPECT_EQ(file.source().onnx.text(), "onnx");
  EXPECT_EQ(file.source().external_data.at("a.bin").text(), "aaa");
  ASSERT_EQ(file.plan_count(), 2);
  EXPECT_EQ(file.plan(1).constants.text(), "other weights");
  EXPECT_EQ(reinterpret_cast<uintptr_t>(file.plan(1).constants.data()) % 64, 0U);
  EXPECT_TRUE(file.plan_outline(0).constants.empty());
  EXPECT_EQ(file.constant_bytes(0), 7U);

  const Plan plan = file.plan(0);
  const Program& program = plan.programs.at(0);
  const Dim n(program.signature.symbols.at(0));
  EXPECT_EQ(std::tie(plan.arch, plan.tuned_on, plan.driver_version, plan.shared_bytes, plan.dependent_launch),
            std::tuple("sm_90a", "H100", 13000, 70000, true));
  EXPECT_EQ(plan.kernels.at(1).entry + std::string(plan.kernels[1].image.text()), "k1more code");
  EXPECT_EQ(describe(program.signature.inputs.at(1)), describe(sample_plan().programs[0].signature.inputs[1]));
  EXPECT_EQ(std::tuple(n.min(), n.typical(), n.max(), program.arena_bytes), std::tuple(1, 8, 64, 4096));
  const Step& step = program.steps.at(1);
  EXPECT_TRUE(step.grid[0] == ceil_div(n * 49, 128) && step.grid[2] == 3 && step.work == n);
  EXPECT_EQ(std::tie(step.threads, step.cluster, step.shared_bytes, step.persistent), std::tuple(160, 2, 70000, true));
  EXPECT_EQ(std::tie(step.info.name, step.info.variant, step.info.flops, step.info.bytes, step.info.tuned_us),
            std::tuple("conv", "wgmma", 1e9, 2e6, 3.5));
  EXPECT_THAT(step.info.origins, ElementsAre("a", "b"));
  EXPECT_THAT(step.dependencies, ElementsAre(0));
  const auto& recipe = std::get<TensorMapRecipe>(step.arguments.at(0));
  EXPECT_TRUE(recipe.base.port == 1 && recipe.round_to_tf32 && recipe.im2col && recipe.swizzle_bytes == 128);
  EXPECT_EQ(std::tuple(recipe.lower_corner.at(0), recipe.upper_corner.at(0)), std::tuple(-1, -2));
  EXPECT_TRUE(std::get<Scalar>(step.arguments.at(1)).value == n * n + 1);

  const Bytes written = map_file(folder / "a.engine", "engine");
  EXPECT_EQ(serialize_engine(read_all(written)).text(), written.text());
}

// format_1.bin is `sample()` as the first release wrote it. It is never written again.
TEST(EngineFile, ReadsWhatTheFirstReleaseWrote) {
  EXPECT_EQ(serialize_engine(read_all(map_file(TENON_FORMAT_1_PATH, "engine"))).text(),
            serialize_engine(sample()).text());
}

TEST(EngineFile, AStepsFieldsAreNotTakenFromItsLabels) {
  Plan plan = sample_plan();
  plan.programs[0].steps[0].info = {.name = "a b", .variant = "c d", .primitive = "e", .method = "f", .two_four = true};
  const StepInfo info = decode_plan(encode(plan)).programs.at(0).steps.at(0).info;
  EXPECT_EQ(std::tie(info.primitive, info.method, info.two_four), std::tuple("e", "f", true));
}

TEST(EngineFile, WhatTheFirstReleaseImpliedIsStated) {
  const StepInfo info = migrated(StepInfo{.name = "conv 3x3 64->64 [1, 64, 8, 8]", .variant = "sparse mma 128x64"});
  EXPECT_EQ(std::tie(info.primitive, info.method, info.two_four), std::tuple("conv", "sparse", true));
  EXPECT_FALSE(migrated(StepInfo{.name = "sparse_conv 27 taps 16->16", .variant = "implicit 64x16"}).two_four);

  const EngineFile file(serialize_engine({.settings = {{"bevfusion", "{}"}}}), "a.engine");
  EXPECT_THAT(file.settings().at(std::string(kOwnRunnerTopic)), HasSubstr("`tenon bevfusion`"));
}

TEST(EngineFile, AStrippedOneSaysSo) {
  const EngineFile file(serialize_engine({.plans = {sample_plan()}}), "a.engine");
  EXPECT_FALSE(file.has_source());
  EXPECT_THAT(error_of(ErrorCode::kUnsupported, [&] { file.source(); }), HasSubstr("--strip"));
}

TEST(EngineFile, ReadsFromUnalignedMemory) {
  const Bytes shifted = text("x" + std::string(serialize_engine(sample()).text()));
  EXPECT_EQ(read_all(shifted.slice(1, shifted.size() - 1)).plans.at(1).arch, "sm_80");
}

TEST(EngineFile, RefusesEveryTruncationAndEveryChangedByte) {
  const std::string whole(serialize_engine(sample()).text());
  std::mt19937 random(1);
  for (size_t at = 0; at < whole.size() && !HasFailure(); ++at) {
    EXPECT_THAT(refusal(text(whole.substr(0, at))), HasSubstr(at < 8 ? "'a.engine'" : "cut short")) << at;
    std::string changed = whole;
    changed[at] = static_cast<char>(changed[at] ^ 1 << random() % 8);
    EXPECT_THAT(refusal(text(changed)), HasSubstr("'a.engine'")) << at;
  }
  EXPECT_THAT(refusal(text(whole + "\n")), HasSubstr("too long"));
}

TEST(EngineFile, SurvivesAMalformedPlanWithACorrectChecksum) {
  const std::string plan(encode(sample_plan()).text());
  std::mt19937 random(2);
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string changed = plan;
    for (int count = 1 + trial % 3; count > 0; --count) changed[random() % plan.size()] = static_cast<char>(random());
    try {
      read_all(file_of(sections_with(text(changed))));
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::kInvalidFile) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 2500);
}

TEST(EngineFile, NamesWhatIsWrongWithAPlan) {
  const auto fault = [](auto change) {
    Plan plan = sample_plan();
    change(plan.programs[0], plan.programs[0].steps[1]);
    return refusal(serialize_engine({.plans = {plan}}));
  };
  const auto argument_fault = [&](const Argument& argument) {
    return fault([&](Program&, Step& step) { step.arguments[0] = argument; });
  };
  EXPECT_THAT(fault([](Program&, Step& step) { step.kernel = 2; }), HasSubstr("step 1 ('conv') of program 'network'"));
  EXPECT_THAT(fault([](Program&, Step& step) { step.dependencies = {1}; }), HasSubstr("not an earlier one"));
  EXPECT_THAT(fault([](Program&, Step& step) { step.cluster = 0; }), HasSubstr("cluster"));
  EXPECT_THAT(fault([](Program&, Step& step) { step.threads = 1025; }), HasSubstr("threads"));
  EXPECT_THAT(fault([](Program&, Step& step) { std::get<2>(step.arguments[0]).box.pop_back(); }), HasSubstr("box"));
  EXPECT_THAT(fault([](Program& program, Step&) { program.arena_bytes = -1; }), HasSubstr("negative arena"));
  EXPECT_THAT(fault([](Program& program, Step&) { program.signature.symbols[0].max = 2; }), HasSubstr("range"));
  EXPECT_THAT(fault([](Program& program, Step&) { program.signature.symbols.clear(); }), HasSubstr("damaged"));
  EXPECT_THAT(argument_fault(Address{Address::Space::kConstants, 0, 8}), HasSubstr("outside the constants"));
  EXPECT_THAT(argument_fault(Address{Address::Space::kArena, 0, -1}), HasSubstr("outside the arena"));
  EXPECT_THAT(argument_fault(Address{Address::Space::kOutput, 1}), HasSubstr("output that does not exist"));
  EXPECT_THAT(argument_fault(Scalar{1, 2}), HasSubstr("neither 4 nor 8"));
}

TEST(EngineFile, RefusesATableThatPointsOutOfPlace) {
  const std::string whole(file_of(sections_with(encode(sample_plan()))).text());
  constexpr size_t kSecondEntry = 24 + 32;
  constexpr size_t kTableChecksum = 120;
  for (const size_t field : {kSecondEntry + 8, kSecondEntry + 16}) {
    for (const uint64_t value : {uint64_t{whole.size()}, ~uint64_t{63}, ~uint64_t{0}}) {
      std::string changed = whole;
      std::memcpy(&changed[field], &value, sizeof value);
      const uint64_t sum = checksum(std::as_bytes(std::span(changed).first(kTableChecksum)));
      std::memcpy(&changed[kTableChecksum], &sum, sizeof sum);
      EXPECT_THAT(refusal(text(changed)), HasSubstr("out of place"));
    }
  }
}

TEST(EngineFile, SkipsUnknownSectionsAndRefusesANewerFormat) {
  std::vector<Section> sections = sections_with(encode(sample_plan()));
  sections.push_back({static_cast<SectionKind>(99), 0, text("from the future")});  // NOLINT: out of range on purpose.
  EXPECT_EQ(read_all(file_of(sections)).plans.size(), 1U);
  EXPECT_THAT(error_of(ErrorCode::kUnsupported, [&] { read_all(file_of(sections, kEngineFormat + 1)); }),
              AllOf(HasSubstr("format " + std::to_string(kEngineFormat + 1)), HasSubstr("Upgrade Tenon")));
  sections[2] = sections[3];
  EXPECT_THAT(refusal(file_of(sections)), HasSubstr("twice"));
  sections.pop_back();
  EXPECT_THAT(refusal(file_of(sections)), HasSubstr("weights section is missing"));
}

TEST(EngineFile, DamageToOneSectionLeavesTheOthersReadable) {
  std::string bytes(serialize_engine(sample()).text());
  bytes[bytes.find("other weights")] = 'O';
  const EngineFile file(text(bytes), "a.engine");
  EXPECT_EQ(file.plan(0).constants.text(), "weights");
  EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [&] { file.plan(1); }), HasSubstr("weights section does not match"));
}

TEST(EngineFile, RecognisesOtherFiles) {
  EXPECT_TRUE(is_engine(serialize_engine({})));
  EXPECT_FALSE(is_engine({}));
  EXPECT_THAT(refusal({}), HasSubstr("is empty"));
  EXPECT_THAT(refusal(text("version https://git-lfs.github.com/spec/v1\n")), HasSubstr("git lfs pull"));
  EXPECT_THAT(refusal(text("ftrt....")), HasSubstr("TensorRT"));
  EXPECT_THAT(refusal(text("\x08\x07\x12\x07pytorch")), HasSubstr("tenon build"));
}

}  // namespace
}  // namespace tenon::testing

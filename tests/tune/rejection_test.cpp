// The tuner passes over a kernel that is wrong. Its trials run on the stand-in driver, with a device header spoilt.
#include <gmock/gmock.h>

#include <algorithm>
#include <regex>

#include "compiler/schedule.h"
#include "ir/builder.h"
#include "kernels/task/families.h"
#include "support/stand_in.h"
#include "support/temporary_folder.h"
#include "tune/tuner.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// What the first thread does after its work. `put` stores to one pixel, of which the output has `pixels`.
constexpr const char* kWrongEndings[] = {
    "put(0, 1000);",
    "put(0, __uint_as_float(0x7FC00000));",
    "put(pixels, 0);",
    "put(-1, 0);",
};

/// A depthwise kernel's threads do not cooperate, so the stand-in can run it.
class SpoiltDepthwise {
 public:
  SpoiltDepthwise() {
    setenv("TENON_STAND_IN_KERNELS", folder_.path().c_str(), 1);
    Builder b(graph_);
    const ValueId x = b.transpose(b.input("x", DType::kF32, {1, 6, 7, 8}), {0, 3, 1, 2});
    const ValueId weights = b.constant(random_tensor(DType::kF32, {8, 1, 3, 3}, 1));
    b.output("y", b.transpose(b.conv(x, weights, std::nullopt, {Window(2, {3, 1, 1, 1, 1}), 8}), {0, 2, 3, 1}));
    schedule_ = make_schedule(graph_, target_);
  }

  /// In the order of their estimates.
  std::vector<std::string> variants() const {
    std::vector<std::string> all;
    for (const Candidate& one : candidates_for(schedule_.groups.at(0), target_))
      if (one.method == "depthwise") all.push_back(one.variant);
    return all;
  }

  /// The winner among the first `shortlist` variants, if the first thread of the first runs `body` as its kernel.
  std::string tune(const std::string& body, int shortlist) {
    std::vector<DeviceHeader> headers(device_headers().begin(), device_headers().end());
    DeviceHeader& header =
        *std::ranges::find_if(headers, [](auto& one) { return one.name.ends_with("/depthwise.cuh"); });
    const std::string is_first = std::regex_replace(variants()[0], std::regex(R"(\w+ (\d+)x(\d+)x(\d+))"),
                                                    "P::kTileHeight == $1 && P::kTileWidth == $2 && P::kLanes == $3");
    const std::string text =
        std::regex_replace(std::string(header.text), std::regex(R"(void depthwise\()"), "void work(") + format(R"(
      namespace tenon::device {{
      template <class P>
      DEVICE void depthwise(const P& problem) {{
        if (!({}) || blockIdx.x > 0 || threadIdx.x > 0) return work(problem);
        const int pixels = problem.out_height() * problem.out_width();
        const auto put = [&](int pixel, float value) {{
          finish_and_store(problem, {{0, pixel, 0}}, Vec<float, P::kLanes>{{{{value}}}});
        }};
        {}
      }}
      }})",
                                                                                                               is_first,
                                                                                                               body);
    header.text = text;
    KernelStore kernels(Jit(headers, Cache(folder_ / "cache")), target_.arch);
    notices.clear();
    const TuneOptions options = {
        .device = 0, .shortlist = shortlist, .family = "depthwise", .notice = [&](std::string_view notice) {
          notices.emplace_back(notice);
        }};
    return choose_kernels(schedule_.groups, target_, kernels, options).at(0).step.info.variant;
  }

  std::vector<std::string> notices;

 private:
  TemporaryFolder folder_;
  Target target_ = target_for("sm_90a", KernelSet::kPortable);
  Graph graph_;
  Schedule schedule_;
};

TEST(TunerOnTheStandIn, PassesOverAWrongKernelAndSaysSo) {
  in_new_process({{"TENON_CUDA_DRIVER", TENON_STAND_IN_PATH}, {"TENON_NVRTC", TENON_STAND_IN_NVRTC_PATH}}, [] {
    SpoiltDepthwise layer;
    const std::vector<std::string> variants = layer.variants();
    EXPECT_EQ(layer.tune("work(problem);", 1), variants.at(0));
    EXPECT_THAT(layer.notices, ElementsAre());

    const auto one_notice = ElementsAre(HasSubstr(format("'{}' gave a wrong result", variants[0])));
    for (const char* ending : kWrongEndings) {
      EXPECT_EQ(layer.tune(format("work(problem); {}", ending), 1), "generic") << ending;
      EXPECT_THAT(layer.notices, one_notice) << ending;
    }
    // It stores nothing, and another candidate is right.
    EXPECT_EQ(layer.tune("", 2), variants.at(1));
    EXPECT_THAT(layer.notices, one_notice);
  });
}

}  // namespace
}  // namespace tenon::testing

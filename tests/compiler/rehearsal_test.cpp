// On the stand-in driver every kernel takes the same time, so the program with the fewest is the quickest.
#include "compiler/rehearsal.h"

#include <gmock/gmock.h>

#include "kernels/sketch.h"
#include "support/stand_in.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

/// Two products of 100 us each, and their chain.
class TwoProducts {
 public:
  TwoProducts() {
    Cases cases;
    cases.add("", DType::kF16, [](Sketch& s) {
      s.out(s.matmul(s.relu(s.matmul(s.in({100, 32}), s.weights({32, 64}))), s.weights({64, 32})));
    });
    schedule_ = schedule_program(cases.take()[0].graph, target_);
    chains_ = possible_chains(schedule_.parts.front(), target_);
  }

  /// The kernels that are left, if the chain's trial took so long.
  size_t kernels_after_rehearsal(double chain_us, double lone_us = 100) {
    std::vector<Group> groups = schedule_.parts.front().groups;
    groups.push_back(chains_.at(0).group);
    std::vector<Launch> launches = choose_kernels(groups, target_, kernels_, {});
    std::vector<Standing> standings;
    for (size_t i = 0; i < groups.size(); ++i) {
      launches[i].expected_us = groups[i].is_lone() ? lone_us : chain_us;
      standings.push_back({std::to_string(i)});
    }
    log.clear();
    rehearse(schedule_, chains_, standings, launches, target_, kernels_,
             {.device = 0, .timings = Cache(folder_ / "timings"), .log = [&](std::string_view line) {
                log.emplace_back(line);
              }});
    return quickest_launches(chains_, launches).size();
  }

  std::vector<std::string> log;

 private:
  TemporaryFolder folder_;
  Target target_ = target_for("sm_90a", KernelSet::kPortable);
  KernelStore kernels_{Jit(device_headers(), Cache("")), target_.arch};
  ProgramSchedule schedule_;
  std::vector<Chain> chains_;
};

TEST(Rehearsal, SettlesACloseCallByTheWholeProgramAndRemembersIt) {
  using ::testing::ElementsAre;
  using ::testing::EndsWith;
  in_new_process({{"TENON_CUDA_DRIVER", TENON_STAND_IN_PATH}}, [] {
    TwoProducts network;
    EXPECT_EQ(network.kernels_after_rehearsal(210), 1);
    EXPECT_THAT(network.log, ElementsAre(EndsWith("kept")));
    EXPECT_EQ(network.kernels_after_rehearsal(210), 1);
    EXPECT_THAT(network.log, ElementsAre());

    EXPECT_EQ(network.kernels_after_rehearsal(190), 1);
    EXPECT_THAT(network.log,
                ElementsAre(::testing::AllOf(::testing::HasSubstr("apart"), ::testing::Not(EndsWith("kept")))));

    // Neither a clear loss nor a very short program is timed.
    EXPECT_EQ(network.kernels_after_rehearsal(400), 2);
    EXPECT_EQ(network.kernels_after_rehearsal(21, 10), 2);
    EXPECT_THAT(network.log, ElementsAre());
  });
}

}  // namespace
}  // namespace tenon::testing

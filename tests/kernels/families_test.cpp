#include "kernels/task/families.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

#include "compiler/schedule.h"
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

TEST(Families, HaveNamesOfTheirOwnAndYieldOnlyToEarlierRows) {
  std::map<std::string_view, const Family*> earlier;
  for (const Family& family : families()) {
    EXPECT_TRUE(family.yields_to.empty() || earlier.contains(family.yields_to)) << family.name;
    // One generator may have a row for each chain that it takes.
    const auto [first, is_new] = earlier.emplace(family.name, &family);
    EXPECT_TRUE(is_new || (first->second->offer == family.offer && first->second->members != family.members))
        << family.name;
  }
}

TEST(Families, FollowTheTargetsFeatures) {
  Cases cases;
  cases.add("", DType::kF16, [](Sketch& s) { s.out(s.matmul(s.in({128, 4096}), s.weights({4096, 64}))); });
  const Graph graph = cases.take()[0].graph;
  const auto offered = [&](const Target& target) {
    const Schedule schedule = make_schedule(graph, target);
    std::set<std::string> names;
    for (const Candidate& one : candidates_for(schedule.groups.at(0), target))
      names.insert(format("{}{}", one.family, one.generate().step.cluster > 1 ? " in clusters" : ""));
    return join(names, ", ");
  };
  Target hopper = target_for("sm_90a", KernelSet::kBest);
  EXPECT_EQ(offered(hopper), "direct_product, gemm_wgmma, gemm_wgmma in clusters");
  hopper.has_clusters = false;
  EXPECT_EQ(offered(hopper), "direct_product, gemm_wgmma");
  for (const char* arch : {"sm_75", "sm_90", "compute_90", "sm_100a", "sm_120"})
    EXPECT_EQ(offered(target_for(arch, KernelSet::kBest)), "direct_product, gemm_mma") << arch;
  EXPECT_EQ(offered(target_for("sm_90a", KernelSet::kPortable)), "direct_product, gemm_mma");
  EXPECT_EQ(offered(target_for("sm_90a", KernelSet::kGeneric)), "direct_product");
}

}  // namespace
}  // namespace tenon::testing

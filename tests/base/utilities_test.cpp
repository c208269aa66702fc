#include <atomic>
#include <thread>

#include "base/error.h"
#include "base/parallel.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

TEST(Parallel, CallsEachIndexOnceWhenNestedAndShared) {
  std::vector<std::atomic<int>> calls(600);
  const auto fill = [&] {
    parallel_for(20, [&](int64_t i) { parallel_for(30, [&](int64_t j) { ++calls[i * 30 + j]; }); });
  };
  std::thread other(fill);
  fill();
  other.join();
  for (const std::atomic<int>& count : calls) ASSERT_EQ(count, 2);
  parallel_for(0, [](int64_t) { ADD_FAILURE(); });
}

TEST(Parallel, RethrowsAndStaysUsable) {
  const auto fail_once = [](int64_t i) {
    if (i == 7) fail(ErrorCode::kIo, "item {}", i);
  };
  EXPECT_EQ(error_of(ErrorCode::kIo, [&] { parallel_for(100, fail_once); }), "item 7");
  std::atomic<int64_t> sum = 0;
  parallel_for(100, [&](int64_t i) { sum += i; });
  EXPECT_EQ(sum, 4950);
}

TEST(Format, KeepsTextAndEscapesTheRest) {
  EXPECT_EQ(printable("caf\xC3\xA9 \xF0\x9F\x99\x82"), "caf\xC3\xA9 \xF0\x9F\x99\x82");
  EXPECT_EQ(printable("a\x1B[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(printable("\xC2\x9B"), "\\xc2\\x9b");
  EXPECT_EQ(printable("\xC0\xAF\xE2\x82"), "\\xc0\\xaf\\xe2\\x82");
  EXPECT_EQ(quote("x"), "'x'");
  EXPECT_LT(quote(std::string(100000, 'x')).size(), 500);
}

TEST(Format, JoinsAndCountsBytes) {
  EXPECT_EQ(join(std::vector{1, 2, 3}, ", "), "1, 2, 3");
  EXPECT_EQ(format_bytes(999), "999 bytes");
  EXPECT_EQ(format_bytes(51.2e6), "51.2 MB");
}

TEST(Assertions, ThrowAndNameTheCondition) {
  EXPECT_THAT(error_of(ErrorCode::kInternal, [] { TENON_ASSERT(thread_count() < 0); }),
              HasSubstr("thread_count() < 0"));
}

}  // namespace
}  // namespace tenon::testing

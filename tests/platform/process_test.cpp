#include "platform/process.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "base/open_file.h"

namespace tenon {
namespace {

using namespace std::chrono_literals;

std::string all_from(const Channel& channel) {
  std::string text;
  for (char letter = 0;;) {
    Channel::await({{channel}}, 100ms);
    const std::optional<size_t> length = channel.read_some(std::as_writable_bytes(std::span(&letter, 1)));
    if (length == 0U) return text;
    if (length) text += letter;
  }
}

TEST(Process, GetsItsWordsVariablesAndStreams) {
  Process child({.words = {"sh", "-c", R"(cat; echo "$0 $GIVEN" >&2; exit 3)", "a $b"},
                 .input = Wire::kChannel,
                 .output = Wire::kChannel,
                 .errors = Wire::kChannel,
                 .variables = {{"GIVEN", "yes"}}});
  EXPECT_EQ(child.input().write_some(std::as_bytes(std::span("hi", 2))), 2);
  child.input().close();
  EXPECT_EQ(all_from(child.output()), "hi");
  EXPECT_EQ(all_from(child.errors()), "a $b yes\n");
  EXPECT_EQ(child.wait().value().status, 3);
  EXPECT_EQ(child.output().write_some(std::as_bytes(std::span("hi", 2))), 0);
}

TEST(Process, OneThatIsMissingSaysSo) {
  try {
    const Process child({.words = {"./no such program"}});
    FAIL();
  } catch (const std::system_error& error) {
    EXPECT_EQ(error.code(), std::errc::no_such_file_or_directory);
  }
}

TEST(Process, HeldSignalsDoNotReachIt) {
  Process child({.words = {"sleep", "100"}, .held_signals = {SIGHUP}});
  child.send(SIGHUP);
  child.send(SIGTERM);
  EXPECT_EQ(child.wait().value().signal, SIGTERM);
}

TEST(Process, NoneOutlivesItsOwner) {
  const int id = Process({.words = {"sleep", "100"}}).id();
  EXPECT_NE(kill(id, 0), 0);
}

TEST(Process, ACarriedProgramRunsUnderAnyName) {
  const CarriedProgram shell(read_file("/bin/sh", "program").text());
  EXPECT_EQ(Process({.words = {"sh", "-c", "exit 7"}, .carried = &shell}).wait().value().status, 7);
}

TEST(Process, WorkApartMayCrashExitOrHang) {
  EXPECT_EQ(Process::run_apart([] { return std::string(100'000, 'a'); }, 20s), std::string(100'000, 'a'));
  EXPECT_EQ(Process::run_apart([] { return ""; }, 20s), "");
  EXPECT_EQ(Process::run_apart([]() -> std::string { std::abort(); }, 20s), std::nullopt);
  EXPECT_EQ(Process::run_apart([]() -> std::string { _exit(0); }, 20s), std::nullopt);
  EXPECT_EQ(Process::run_apart([] { return std::to_string(pause()); }, 1s), std::nullopt);
}

}  // namespace
}  // namespace tenon

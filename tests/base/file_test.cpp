#include "base/file.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/cache.h"
#include "base/hash.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

void save(const std::string& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

std::string content_of(const std::string& path) { return std::string(map_file(path, "file").text()); }

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.push_back(entry.path().filename());
  return names;
}

/// A process that exits with what `body` returns.
template <class Body>
pid_t start_process(Body body) {
  const pid_t child = fork();
  if (child == 0) _exit(body());
  return child;
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(MapFile, RefusesAllButRegularFilesWithoutBlocking) {
  const TemporaryFolder folder;
  const auto refusal = [](const std::string& path) {
    return error_of(ErrorCode::kIo, [&] { map_file(path, "model"); });
  };
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal(folder / "pipe"), HasSubstr("a pipe"));
  EXPECT_THAT(refusal(folder.path()), HasSubstr("a folder"));
  EXPECT_THAT(refusal(folder / "no\nne"), AllOf(HasSubstr("cannot read the model"), HasSubstr("no\\x0ane")));
  save(folder / "empty", "");
  EXPECT_TRUE(map_file(folder / "empty", "model").empty());
}

TEST(AtomicFile, ReplacesOnlyAtCommitAndKeepsLinksModesAndMappings) {
  const TemporaryFolder folder;
  save(folder / "file", "old");
  chmod((folder / "file").c_str(), 0640);
  std::filesystem::create_symlink("file", folder / "link");
  const Bytes mapped = map_file(folder / "file", "file");
  AtomicFile file(folder / "link");
  file.write("new");
  EXPECT_EQ(content_of(folder / "file"), "old");
  file.commit();
  EXPECT_EQ(content_of(folder / "file"), "new");
  EXPECT_EQ(mapped.text(), "old");
  EXPECT_TRUE(std::filesystem::is_symlink(folder / "link"));
  EXPECT_EQ(static_cast<int>(std::filesystem::status(folder / "file").permissions()), 0640);
}

TEST(AtomicFile, AnAbandonedOrKilledWriteLeavesTheOldFile) {
  const TemporaryFolder folder;
  save(folder / "file", "old");
  AtomicFile(folder / "file").write("abandoned");
  EXPECT_THAT(names_in(folder.path()), ElementsAre("file"));
  const int status = status_of(start_process([&] {
    AtomicFile file(folder / "file");
    file.write("killed");
    return raise(SIGKILL);
  }));
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(content_of(folder / "file"), "old");
}

TEST(AtomicFile, AFullDiskIsAnErrorThatLeavesTheOldFile) {
  const TemporaryFolder folder;
  save(folder / "file", "old");
  const pid_t child = start_process([&] {
    const rlimit limit = {1000, 1000};
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    const std::string large(5000, 'x');
    const std::string message = error_of(ErrorCode::kIo, [&] { save(folder / "file", large); });
    return message.ends_with("choose another disk") && !Cache(folder.path()).put("key", large) ? 0 : 1;
  });
  EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(content_of(folder / "file"), "old");
  EXPECT_THAT(names_in(folder.path()), ElementsAre("file"));
}

TEST(AtomicFile, RefusesABadPathBeforeAnyWork) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  std::filesystem::create_symlink("loop", folder / "loop");
  for (const std::string& path : {folder.path(), folder / "pipe", folder / "loop", folder / "no/file", folder / "no/",
                                  folder / std::string(300, 'x'), std::string()})
    EXPECT_THAT(error_of(ErrorCode::kIo, [&] { const AtomicFile file(path); }), HasSubstr("cannot write")) << path;
}

TEST(Cache, ADamagedEntryOrAnUnusableFolderIsAMiss) {
  const TemporaryFolder folder;
  const Cache cache(folder / "a/b");
  EXPECT_EQ(cache.get("../key"), std::nullopt);
  ASSERT_TRUE(cache.put("../key", "content"));
  EXPECT_EQ(cache.get("../key"), "content");
  const std::string entry = folder / "a/b/" + names_in(folder / "a/b").at(0);
  const std::string whole = content_of(entry);
  for (size_t at = 0; at < whole.size(); ++at) {
    save(entry, whole.substr(0, at));
    EXPECT_EQ(cache.get("../key"), std::nullopt);
  }
  EXPECT_FALSE(Cache(entry).put("key", "content"));
  EXPECT_FALSE(Cache("").put("key", "content"));
}

TEST(Cache, ProcessesThatShareItSeeOnlyWholeEntries) {
  const TemporaryFolder folder;
  const Cache cache(folder / "cache");
  const auto work = [&](char letter) {
    for (int round = 0; round < 100; ++round) {
      if (!cache.put("key", std::string(100'000, letter))) return 1;
      const std::optional<std::string> entry = cache.get("key");
      if (!entry || *entry != std::string(100'000, entry->front())) return 1;
    }
    return 0;
  };
  const pid_t other = start_process([&] { return work('a'); });
  EXPECT_EQ(work('b'), 0);
  EXPECT_EQ(status_of(other), 0);
  EXPECT_EQ(names_in(folder / "cache").size(), 1U);
}

TEST(Cache, EvictsWhatWasUsedLongestAgoAndNothingOfAUsers) {
  const TemporaryFolder folder;
  save(folder / "notes.txt", std::string(100'000, 'n'));
  const std::string content(4000, 'x');
  const Cache cache(folder.path(), false, int64_t{4} * 4096);
  int hours = 9;
  for (const char* key : {"a", "b", "c", "d"}) {
    ASSERT_TRUE(cache.put(key, content));
    std::filesystem::last_write_time(folder / content_key(key),
                                     std::filesystem::file_time_type::clock::now() - std::chrono::hours(--hours));
  }
  EXPECT_EQ(cache.get("a"), content);
  ASSERT_TRUE(cache.put("e", content + content));
  EXPECT_FALSE(cache.put("too large", std::string(20'000, 'x')));
  EXPECT_THAT(names_in(folder.path()),
              ::testing::UnorderedElementsAre("notes.txt", content_key("a"), content_key("d"), content_key("e")));
}

TEST(Cache, ProcessesThatEvictOneAnothersEntriesStayNearTheLimit) {
  const TemporaryFolder folder;
  const Cache cache(folder.path(), false, int64_t{32} * 4096);
  const auto work = [&](char letter) {
    const std::string content(4000, letter);
    for (int round = 0; round < 200; ++round) {
      const std::string key = letter + std::to_string(round);
      if (!cache.put(key, content) || cache.get(key).value_or(content) != content) return 1;
    }
    return 0;
  };
  const pid_t other = start_process([&] { return work('a'); });
  EXPECT_EQ(work('b'), 0);
  EXPECT_EQ(status_of(other), 0);
  EXPECT_THAT(names_in(folder.path()).size(), AllOf(::testing::Ge(24U), ::testing::Le(34U)));
}

}  // namespace
}  // namespace tenon::testing

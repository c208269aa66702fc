#include <filesystem>

#include "base/file.h"
#include "base/open_file.h"
#include "base/os.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::HasSubstr;

void write_whole(const std::string& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

TEST(OnWindows, PathsAreUtf8AndBytesAreNotText) {
  const TemporaryFolder folder;
  write_whole(folder / "模型 é.engine", "a\r\nb\n\x1a c");
  EXPECT_EQ(std::filesystem::directory_iterator(folder.path())->path().filename(), L"模型 é.engine");
  EXPECT_EQ(read_file(folder / "模型 é.engine", "engine").text(), "a\r\nb\n\x1a c");
}

TEST(OnWindows, AFileIsReplacedOnlyAtCommit) {
  const TemporaryFolder folder;
  write_whole(folder / "file", "old");
  AtomicFile(folder / "file").write("abandoned");
  EXPECT_EQ(map_file(folder / "file", "file").text(), "old");
  write_whole(folder / "file", "new");
  EXPECT_EQ(map_file(folder / "file", "file").text(), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(OnWindows, WhatIsNoFileIsNamed) {
  const TemporaryFolder folder;
  EXPECT_THAT(error_of(ErrorCode::kIo, [&] { read_file(folder.path(), "engine"); }), HasSubstr("it is a folder"));
  EXPECT_THAT(error_of(ErrorCode::kIo, [&] { read_file("NUL", "engine"); }), HasSubstr("a pipe or a device"));
  EXPECT_THAT(error_of(ErrorCode::kIo, [&] { read_file(folder / "none", "engine"); }), HasSubstr("Check the path"));
  EXPECT_THAT(error_of(ErrorCode::kIo, [&] { write_whole(folder.path(), ""); }), HasSubstr("it is a folder"));
}

TEST(OnWindows, ABareNameIsLookedForOnlyAmongTheSystemsLibraries) {
  ASSERT_TRUE(std::filesystem::exists(os::own_folder() + "libtenon_runtime.dll"));
  EXPECT_EQ(os::open_library("libtenon_runtime.dll"), nullptr);
  EXPECT_NE(os::open_library("version.dll"), nullptr);
  EXPECT_NE(os::symbol_in(os::open_library(os::own_folder() + "libtenon_runtime.dll"), "tenon_engine_load"), nullptr);
}

}  // namespace
}  // namespace tenon::testing

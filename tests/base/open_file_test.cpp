#include "base/open_file.h"

#include <gtest/gtest.h>

#include <fstream>

#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

TEST(OpenFile, WhatWasReadOutlivesTheFilesContent) {
  const TemporaryFolder folder;
  std::string content((size_t{17} << 20) + 3, 'a');
  for (size_t i = 0; i < content.size(); i += 4099) content[i] = static_cast<char>(i % 251);
  std::ofstream(folder / "file", std::ios::binary) << content;
  const OpenFile file(folder / "file", "model");
  const Bytes whole = file.read_all(), part = file.read(4099, 5);
  std::ofstream(folder / "file") << "short";
  EXPECT_TRUE(whole.text() == content);
  EXPECT_EQ(part.text(), content.substr(4099, 5));
  EXPECT_THAT(error_of(ErrorCode::kIo, [&] { file.read(4099, 5); }), HasSubstr("changed while"));
}

TEST(OpenFile, AFileThatIsStillBeingWrittenIsRefused) {
  const TemporaryFolder folder;
  std::ofstream(folder / "file") << "first";
  const OpenFile file(folder / "file", "model");
  std::ofstream(folder / "file", std::ios::app) << " second";
  EXPECT_THAT(error_of(ErrorCode::kIo, [&] { file.read_all(); }), HasSubstr("changed while"));
}

}  // namespace
}  // namespace tenon::testing

// NumPy is the reference for its formats, in tests/cli.
#include <gtest/gtest.h>

#include "base/tensor.h"
#include "io/fold_case.h"
#include "io/numpy_file.h"
#include "io/text.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

std::string write(const std::string& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit(false);
  return path;
}

std::string write(const std::string& path, const TensorMap& tensors) {
  AtomicFile file(path);
  write_npz(tensors, file);
  file.commit(false);
  return path;
}

TEST(NumpyFile, ReadsWhatItWrote) {
  const TemporaryFolder folder;
  const TensorMap tensors = {{"a/b", random_tensor(DType::kF16, {2, 3}, 1)},
                             {"scalar", random_tensor(DType::kI64, {}, 2)},
                             {"empty", Tensor(DType::kBool, {0, 4})},
                             {"wide", random_tensor(DType::kBF16, {5}, 3)}};
  const TensorMap read = read_npz(write(folder / "a.npz", tensors));
  ASSERT_EQ(read.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(read.at(name).dtype(), name == "wide" ? DType::kF32 : tensor.dtype());
    EXPECT_EQ(read.at(name).shape(), tensor.shape());
    EXPECT_EQ(to_doubles(read.at(name)), to_doubles(tensor));
  }
  EXPECT_TRUE(read_npz(write(folder / "none.npz", TensorMap())).empty());
}

TEST(NumpyFile, RefusesEveryCutAndNeverMisreadsDamage) {
  const TemporaryFolder folder;
  const Tensor tensor = random_tensor(DType::kF32, {3}, 1);
  const std::string whole(map_file(write(folder / "a.npz", TensorMap{{"x", tensor}}), "tensor").text());
  for (size_t at = 0; at < whole.size(); ++at) {
    error_of(ErrorCode::kInvalidFile, [&] { read_npz(write(folder / "cut.npz", whole.substr(0, at))); });
    std::string damaged = whole;
    damaged[at] = static_cast<char>(~damaged[at]);
    try {
      for (const auto& [name, read] : read_npz(write(folder / "damaged.npz", damaged))) {
        EXPECT_EQ(to_doubles(read), to_doubles(tensor)) << at;
      }
    } catch (const Error& error) {
      EXPECT_NE(error.code(), ErrorCode::kInternal);
    }
  }
}

TEST(NumpyFile, ReadsVersionTwoAndPythonTwo) {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 2L)}";
  const std::string file =
      "\x93NUMPY\2\0"s + static_cast<char>(header.size()) + "\0\0\0"s + header + "\0\1\0\2\0\3\1\0"s;
  EXPECT_THAT(to_integers(parse_npy(Bytes::own(file), "x")), ElementsAre(1, 3, 2, 256));
}

TEST(Text, IsUtf8AndNothingElse) {
  const TemporaryFolder folder;
  for (const std::string& content : {"é’🐈"s, "\xEF\xBB\xBFé’🐈"s})
    EXPECT_EQ(read_text_file(write(folder / "a", content), "file"), "é’🐈");
  // Windows-1252, GBK, UTF-16 with a mark and without, a surrogate, a long form and a cut character.
  for (const std::string& content :
       {"caf\xE9"s, "\xBA\xEC\xC9\xAB"s, "\xFF\xFE\xE9\0"s, "a\0b\0"s, "\xED\xA0\xBD"s, "\xE0\x80\xAF"s, "\xE2\x80"s}) {
    EXPECT_THAT(
        error_of(ErrorCode::kInvalidFile, [&] { read_text_file(write(folder / "a", "a\n" + content), "file"); }),
        ::testing::AllOf(HasSubstr("is not UTF-8 text: line 2"), HasSubstr("Save it as UTF-8")));
  }
  EXPECT_EQ(read_text_file(write(folder / "a", "```\na\n```"), "file"), "```\na\n```");
  EXPECT_EQ(read_text_or_blank(write(folder / "a", "\xEF\xBB\xBF"), "file"), "");
  error_of(ErrorCode::kInvalidFile, [&] { read_text_file(folder / "a", "file"); });
}

TEST(Text, CaseFoldsInAnyScript) {
  EXPECT_EQ(fold_case("ÉCLAIR КОТ ΣΚΎΛΟΣ 猫"), fold_case("éclair кот σκύλος 猫"));
  EXPECT_EQ(fold_case("Gru\u0308n\u00A0A"), fold_case("grün a"));
  EXPECT_NE(fold_case("É"), fold_case("E"));
  EXPECT_EQ(fold_case("A\xE9"), "a\xE9");
}

TEST(Text, CharactersAreWholeAndAStrayByteIsOne) {
  EXPECT_THAT(character_boundaries(""), ElementsAre(0));
  EXPECT_THAT(character_boundaries("aé猫🐈"), ElementsAre(0, 1, 3, 6, 10));
  EXPECT_THAT(character_boundaries("\x80é\xE7\x8C"), ElementsAre(0, 1, 3, 4, 5));
}

TEST(Text, NumbersAreWholeTextsAndFinite) {
  EXPECT_EQ(parse_number(" 1/255 "), 1.0 / 255);
  for (const char* text : {"", "1x", "nan", "inf", "1/0", "1e999", "1/2/3"}) EXPECT_FALSE(parse_number(text)) << text;
  EXPECT_FALSE(parse_integer("99999999999999999999"));
}

}  // namespace
}  // namespace tenon::testing

#include "perception/class_truth.h"

#include "base/format.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

const std::vector<std::string> kPets = {"n01 cat, tabby", "Guinea pig", "éléphant"};

std::vector<int64_t> classes_in(ClassTruth truth, std::initializer_list<std::string> paths) {
  std::vector<int64_t> classes;
  for (const std::string& path : paths) classes.push_back(truth.class_of(path));
  return classes;
}

TEST(ClassTruth, EveryFormOfTableReadsAlike) {
  for (const char* text :
       {"a 1.png 0\nb.png 2",
        "0 a 1.png\n2 b.png",
        "a 1.png,n01 cat, tabby\nb.png,ÉLÉPHANT",
        "A 1.PNG\tCat\nB\t2",
        ",image,label\n0,a 1.png,0\n1,b.png,2",
        ",0,1\n0,a 1.png,0\n1,b.png,2",
        "Unnamed: 0,id,breed\n5,a 1,n01\n6,b,éléphant",
        "label,id\n0,a 1\n2,b",
        "image,top1,split\na 1.png,0.0,val\nb.png,2.0,val",
        "a 1.png,0,val\nb.png,2,val",
        "sep=;\r\nMy pets;;\r\n;;\r\nfile;class;size\r\nval\\a 1.png;0,0;1,5\r\nval\\b.png;2,0;2\r\n",
        "path,class_id,class_name\nC:\\data\\val\\a 1.png,7,cat\nC:\\data\\val\\b.png,9,éléphant",
        "image,label,predicted_label,note\n\"a 1.png\",\"cat, tabby\",1,\"a\n\"\"b\"\"\"\nb.png,2,1,",
        "image,label,superclass\na 1.png,0,cat\nb.png,2,cat",
        "image,actual,prediction\na 1.png,0,cat\nb.png,2,cat",
        "image,coarse_label,Label\na 1.png,cat,0\nb.png,cat,2",
        "image,fineLabel,fold\na 1.png,0,1\nb.png,2,1",
        "image,species,y_pred\na 1.png,0,cat\nb.png,2,cat",
        "a 1.png 0.000000000000000000e+00\nb.png 2.000000000000000000e+00",
        "image,label\na 1.png,1\nimage,label\nb.png,3"}) {
    EXPECT_THAT(classes_in(ClassTruth::parse(text, "it", kPets, 3), {"val/a 1.png", "val/b.png"}), ElementsAre(0, 2))
        << text;
  }
}

TEST(ClassTruth, WhatFitsInPartOrInTwoWaysIsRefused) {
  for (const auto& [text, words] : {std::pair("a.png,cat\nb.png,dog", "line 2"),
                                    {"a.png,0\nb.png,3", "0 to 2"},
                                    {"a.png,0.5", "line 1"},
                                    {"a.png,0\nb.png,", "line 2"},
                                    {"image,species,fold\na.png,dog,0\nb.png,cow,1", "'species', 'fold'"},
                                    {"image,label,fold\na.png,dog,0", "line 2"},
                                    {"image,label,label_id\na.png,cat,0\nb.png,dog,1", "line 3"},
                                    {"image,species,is_labeled\na.png,0,1", "'species', 'is_labeled'"},
                                    {"image,species,has_label\na.png,0,1", "'species', 'has_label'"},
                                    {"image,species,label_count\na.png,0,1", "'species', 'label_count'"},
                                    {"image,prediction\na.png,0", "no truth"},
                                    {"a.png,1.5e+00", "line 1"},
                                    {"a.png,0,1", "columns 2, 3"}}) {
    EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [text = text] { ClassTruth::parse(text, "it", kPets, 3); }),
                HasSubstr(words));
  }
  ClassTruth truth = ClassTruth::parse("1.png 0\nx/2.png 1\ny/2.png 2", "it", {}, 3);
  EXPECT_THAT(classes_in(truth, {"x/1.png", "x/1.png", "y/2.png"}), ElementsAre(0, 0, 2));
  for (const char* other : {"y/1.png", "z/2.png", "3.png"})
    error_of(ErrorCode::kInvalidArgument, [&] { classes_in(truth, {"x/1.png", other}); });
}

TEST(ClassTruth, ExactLabelsAndLabelsThatAreNumbersComeFirst) {
  const auto read = [](std::string_view text, const std::vector<std::string>& labels) {
    return classes_in(ClassTruth::parse(text, "it", labels, 3), {"a.png", "b.png"});
  };
  EXPECT_THAT(read("a.png a\nb.png A", {"A", "B", "a"}), ElementsAre(2, 0));
  EXPECT_THAT(read("a.png 2\nb.png 01", {"1", "10", "2"}), ElementsAre(2, 0));
  EXPECT_THAT(read("a.png 0\nb.png 2", {"1", "2", "3"}), ElementsAre(0, 2));
}

/// What the truth says of a model that answers `answers[i]` for an image in `folders[i]`, or its accuracy.
std::string verdict_on(const std::vector<std::string>& folders, const std::vector<int64_t>& answers, int64_t classes,
                       const std::vector<std::string>& labels = {}) {
  const TemporaryFolder root;
  for (const std::string& folder : folders) std::filesystem::create_directories(root / folder);
  try {
    ClassTruth truth = ClassTruth::read(root.path(), labels, classes);
    Confusion confusion;
    for (size_t i = 0; i < folders.size(); ++i) confusion.add(truth.class_of(root / folders[i] + "/a.png"), answers[i]);
    truth.check_against(confusion);
    return format("{} of {}", confusion.right(), confusion.total());
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(ClassTruth, FoldersAreResolvedOrRefused) {
  EXPECT_EQ(verdict_on({"guinea_pig", "CAT", "Éléphant/cat"}, {1, 0, 2}, 3, kPets), "3 of 3");
  EXPECT_EQ(verdict_on({"cat", "guinea-pig"}, {1, 0}, 3, kPets), "0 of 2");
  EXPECT_EQ(verdict_on({"train/cat", "val/cat"}, {0, 1}, 3, kPets), "1 of 2");
  EXPECT_EQ(verdict_on({"1", "2", "3"}, {0, 1, 1}, 3), "2 of 3");
  EXPECT_EQ(verdict_on({"1", "2"}, {1, 2}, 3), "2 of 2");
  EXPECT_EQ(verdict_on({"ant", "bee", "cow"}, {0, 1, 1}, 3), "2 of 3");
  EXPECT_EQ(verdict_on({"ant", "bee", "cow"}, {1, 1, 1}, 3), "1 of 3");
  EXPECT_THAT(verdict_on({"1", "2"}, {0, 1}, 3), HasSubstr("from 1"));
  EXPECT_THAT(verdict_on({"a", "b", "c", "d"}, {0, 1, 3, 2}, 4), HasSubstr("another order"));
  EXPECT_THAT(verdict_on({"cat", "bird", "dog"}, {0, 1, 2}, 3, kPets), HasSubstr("'bird'"));
  EXPECT_THAT(verdict_on({"1", "10", "2", "3", "4", "5", "6", "7", "8", "9"}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, 10),
              HasSubstr("10 before 2"));
  EXPECT_THAT(verdict_on(std::vector<std::string>(20, "0"), std::vector<int64_t>(20, 1), 3), HasSubstr("background"));
}

}  // namespace
}  // namespace tenon::testing

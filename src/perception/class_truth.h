// The right classes of images.
#pragma once

#include <filesystem>
#include <map>
#include <set>

#include "pipeline/truth/class_names.h"
#include "pipeline/truth/confusion.h"
#include "pipeline/truth/image_index.h"

namespace tenon {

/// A truth's words for classes are `labels` where they can be. Else they are numbers, from 0, or from 1 if they reach
/// from 1 to `classes`. Else, if they are one folder for each class, they count in their order by name, as in
/// torchvision.
class ClassTruth {
 public:
  /// From a table (perception/truth_table.h). `what` names the text in messages. Throws kInvalidFile.
  static ClassTruth parse(std::string_view text, std::string what, std::span<const std::string> labels,
                          int64_t classes);
  /// From such a file, or from a folder with a folder for each class.
  static ClassTruth read(const std::string& path, std::span<const std::string> labels, int64_t classes);

  /// Throws kInvalidArgument if it has none, since an accuracy on the rest would pass for that on all.
  int64_t class_of(const std::string& path);
  /// A sentence on how the classes were read, unless that was by name or from 0.
  const std::string& remark() const { return remark_; }
  /// Throws kInvalidArgument if the model's answers show that the truth counts its classes otherwise.
  void check_against(const Confusion& answers) const;

 private:
  enum class Basis : uint8_t { kNames, kNumbers, kOrder };

  ClassTruth(std::string what, int64_t classes) : what_(std::move(what)), classes_(classes) {}
  void match(const std::set<std::string>& words, const ClassNames& names);
  bool match_numbers(const std::map<std::string, int64_t>& numbers);
  bool match_in_order(const std::set<std::string>& words);
  int64_t class_by_folder(const std::string& path) const;

  std::string what_;
  int64_t classes_;
  std::map<std::string, int64_t> by_word_;
  Basis basis_ = Basis::kNames;
  std::string remark_;
  std::filesystem::path folder_;  ///< Empty for a table.
  ImageIndex images_;
  std::vector<int64_t> by_image_;
};

}  // namespace tenon

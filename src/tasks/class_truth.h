// The right classes of images, and a classifier's accuracy on them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace tenon {

class ClassTruth {
 public:
  /// Each line has an image's name and then, after a tab, a comma, a semicolon or a space, its class as a number or as
  /// one of `labels`. The first line may be a heading. `what` names the text in messages. Throws kInvalidFile.
  static ClassTruth parse(std::string_view text, std::string_view what, std::span<const std::string> labels,
                          int64_t classes);
  /// An image's class is the name of the folder that it is in, as a number or as one of `labels`. Where `folders` are
  /// one for each class and none has such a name, they are the classes in their order by name, as in torchvision.
  static ClassTruth by_folder(std::vector<std::string> folders, std::span<const std::string> labels, int64_t classes);
  /// Either of the two, by what `path` is.
  static ClassTruth read(const std::string& path, std::span<const std::string> labels, int64_t classes);

  /// A name stands for every path that ends in it, with its extension or without. The longest name wins.
  std::optional<int64_t> class_of(std::string_view path) const;

 private:
  ClassTruth(std::span<const std::string> labels, int64_t classes);
  std::optional<int64_t> class_named(std::string_view name) const;
  /// False if the line has no such form.
  bool add_line(std::string_view line, std::string_view what);

  int64_t classes_ = 0;
  std::unordered_map<std::string, int64_t> by_label_;  ///< -1 for a label that several classes have.
  std::unordered_map<std::string, int64_t> by_image_;  ///< Empty if folders tell.
};

}  // namespace tenon

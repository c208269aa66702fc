// A file that gives images their classes, as people, pandas and spreadsheets write it.
#pragma once

#include <string>
#include <vector>

#include "pipeline/truth/class_names.h"

namespace tenon {

struct TruthEntry {
  int line = 0;
  std::string image;
  std::string word;  ///< One of the model's names, or a whole number.
};

/// Each line has an image's name and a class, parted by a tab, a comma, a semicolon or a space. Titles and a heading
/// may come first, and there may be other columns where the heading or the names tell which has the classes. `what`
/// names the text in messages. Throws kInvalidFile.
std::vector<TruthEntry> parse_truth_table(std::string_view text, std::string_view what, const ClassNames& names);

}  // namespace tenon

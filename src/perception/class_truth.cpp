#include "perception/class_truth.h"

#include <algorithm>

#include "base/error.h"
#include "io/text.h"
#include "perception/truth_table.h"

namespace tenon {
namespace {

constexpr std::string_view kNamingCure =
    "Give --labels the truth's own names for the classes, in the order that the model has them";

std::set<std::string> folder_names_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    std::string name = entry.path().filename();
    if (entry.is_directory(error) && !name.starts_with('.') && name != "__MACOSX") names.insert(std::move(name));
  }
  return names;
}

/// Those in `folder`, or in its own folders where these are the parts of a data set.
std::set<std::string> class_folders_in(const std::filesystem::path& folder, const ClassNames& names) {
  constexpr std::string_view kParts[] = {"train", "val", "valid", "validation", "test"};
  std::set<std::string> found;
  for (const std::string& name : folder_names_in(folder)) {
    const bool is_part = std::ranges::count(kParts, lower_case(name)) > 0 && !names.find(name);
    std::set<std::string> inner = is_part ? folder_names_in(folder / name) : std::set<std::string>();
    found.merge(inner.empty() ? std::set{name} : std::move(inner));
  }
  return found;
}

std::filesystem::path whole_path(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).lexically_normal();
}

}  // namespace

bool ClassTruth::match_numbers(const std::map<std::string, int64_t>& numbers) {
  int64_t least = INT64_MAX, greatest = INT64_MIN;
  for (const auto& [word, number] : numbers) least = std::min(least, number), greatest = std::max(greatest, number);
  const int64_t first = least == 1 && greatest == classes_ ? 1 : 0;
  if (least < 0 || greatest - first >= classes_) return false;
  for (const auto& [word, number] : numbers) by_word_[word] = number - first;
  if (first == 1) remark_ = format("{} numbers the classes from 1, so its 1 is the model's class 0", what_);
  basis_ = Basis::kNumbers;
  return true;
}

bool ClassTruth::match_in_order(const std::set<std::string>& words) {
  if (folder_.empty() || std::ssize(words) != classes_) return false;
  std::map<std::string, int64_t> in_order;
  for (const std::string& word : words) in_order.emplace(word, in_order.size());
  // Some may be spelt otherwise than the labels, but those that are labels must agree.
  if (!std::ranges::includes(in_order, by_word_)) return false;
  by_word_ = std::move(in_order);
  if (std::ranges::all_of(words, is_wordnet_id)) return true;  // ImageNet's order is no guess.
  remark_ = format("the folders in {} are not all labels of the model, so they count in their order by name", what_);
  basis_ = Basis::kOrder;
  return true;
}

void ClassTruth::match(const std::set<std::string>& words, const ClassNames& names) {
  std::map<std::string, int64_t> numbers;
  for (const std::string& word : words) {
    if (const std::optional<int64_t> index = names.find(word)) by_word_[word] = *index;
    if (const std::optional<int64_t> number = class_number(word)) numbers[word] = *number;
  }
  // Labels may be numbers too, in any order. Then all of the truth's are labels, or none is.
  if (std::ranges::all_of(numbers, [&](const auto& number) { return by_word_.contains(number.first); })) {
    if (by_word_.size() < words.size()) match_in_order(words);
    return;
  }
  if (match_numbers(numbers) || match_in_order(words)) return;
  const auto is_outside = [&](const auto& number) { return number.second < 0 || number.second >= classes_; };
  fail(ErrorCode::kInvalidFile, "{} has the class {}, and the model's go from 0 to {}. {}.", what_,
       quote(std::ranges::find_if(numbers, is_outside)->first), classes_ - 1, kNamingCure);
}

ClassTruth ClassTruth::parse(std::string_view text, std::string what, std::span<const std::string> labels,
                             int64_t classes) {
  ClassTruth truth(std::move(what), classes);
  const ClassNames names(labels);
  const std::vector<TruthEntry> entries = parse_truth_table(text, truth.what_, names);
  std::set<std::string> words;
  for (const TruthEntry& entry : entries) words.insert(entry.word);
  truth.match(words, names);
  for (const TruthEntry& entry : entries) {
    const size_t image = truth.images_.add(entry.image);
    const int64_t index = truth.by_word_.at(entry.word);
    if (image == truth.by_image_.size()) truth.by_image_.push_back(index);
    if (truth.by_image_[image] != index) {
      fail(ErrorCode::kInvalidFile, "{} gives {} two classes. Remove line {}, or the earlier one.", truth.what_,
           quote(entry.image), entry.line);
    }
  }
  return truth;
}

ClassTruth ClassTruth::read(const std::string& path, std::span<const std::string> labels, int64_t classes) {
  if (std::error_code error; !std::filesystem::is_directory(path, error))
    return parse(read_text_file(path, "truth file"), "the truth file " + quote(path), labels, classes);
  ClassTruth truth("the truth " + quote(path), classes);
  truth.folder_ = whole_path(path);
  const ClassNames names(labels);
  std::set<std::string> words = class_folders_in(truth.folder_, names);
  if (words.empty()) words.insert((truth.folder_ / "").parent_path().filename());
  truth.match(words, names);
  return truth;
}

int64_t ClassTruth::class_by_folder(const std::string& path) const {
  const std::filesystem::path image = whole_path(path), inside = image.lexically_relative(folder_).parent_path();
  // A class's folder may have folders of its own, so the outermost counts.
  if (!inside.empty() && *inside.begin() != "..")
    for (const std::filesystem::path& part : inside)
      if (const auto found = by_word_.find(part); found != by_word_.end()) return found->second;
  const std::string own = image.parent_path().filename();
  if (const auto found = by_word_.find(own); found != by_word_.end()) return found->second;
  fail(ErrorCode::kInvalidArgument,
       "{} is in the folder {}, which in {} is no class of the model. {}, or leave such images out.", quote(path),
       quote(own), what_, kNamingCure);
}

int64_t ClassTruth::class_of(const std::string& path) {
  if (!folder_.empty()) return class_by_folder(path);
  const std::optional<size_t> image = images_.find(path);
  if (!image) {
    fail(ErrorCode::kInvalidArgument,
         "{} has no line that is clearly for {}. Add one, or give only images that it lists.", what_, quote(path));
  }
  images_.take(*image, path, what_);
  return by_image_[*image];
}

void ClassTruth::check_against(const Confusion& answers) const {
  const auto refuse = [&](std::string_view finding) {
    fail(ErrorCode::kInvalidArgument, "by the model's answers, {} {}, so an accuracy would be wrong. {}.", what_,
         finding, kNamingCure);
  };
  if (basis_ == Basis::kOrder && (answers.has_exchanged_classes() || 2 * answers.right() < answers.right_at_best()))
    refuse("has its classes in another order");
  if (basis_ != Basis::kNumbers) return;
  std::map<int64_t, int64_t> by_spelling;
  for (const auto& [word, index] : by_word_) by_spelling.emplace(index, by_spelling.size());
  if (!by_spelling.contains(0) && answers.favours([](int64_t index) { return index - 1; }))
    refuse("numbers its classes from 1, and the model from 0");
  // Without its last class a truth may well be whole, so a few answers prove nothing.
  constexpr int64_t kEnoughAnswers = 20;
  if (!by_spelling.contains(classes_ - 1) && answers.total() >= kEnoughAnswers &&
      answers.favours([](int64_t index) { return index + 1; }))
    refuse("lacks the model's first class, which may be a background");
  if (std::ssize(by_spelling) == classes_ && answers.favours([&](int64_t index) { return by_spelling.at(index); }))
    refuse("has classes that the model counts in the order of their spelling, with 10 before 2");
}

}  // namespace tenon

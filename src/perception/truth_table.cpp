#include "perception/truth_table.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

/// Longer than any path and label together.
constexpr size_t kLongestRow = 8192;
constexpr size_t kMostColumns = 256;

struct TableRow {
  int line = 0;
  std::string_view text;
  std::vector<std::string> cells;  ///< Without the empty ones at the end.

  std::string_view cell(size_t column) const { return column < cells.size() ? cells[column] : std::string_view(); }
};

/// Takes one row from `text`, by RFC 4180. A cell in quotes may hold separators and line ends.
TableRow take_row(std::string_view& text, char separator, int& line) {
  TableRow row = {.line = line, .cells = {""}};
  size_t at = 0;
  for (bool in_quotes = false; at < text.size() && (in_quotes || (text[at] != '\n' && text[at] != '\r')); ++at) {
    std::string& cell = row.cells.back();
    const char c = text[at];
    line += c == '\n' ? 1 : 0;
    if (in_quotes && text.substr(at, 2) == "\"\"")
      cell += text[++at];
    else if (c == '"' && (in_quotes || cell.empty()))
      in_quotes = !in_quotes;
    else if (c == separator && !in_quotes && row.cells.size() < kMostColumns)
      row.cells.emplace_back();
    else if (c != ' ' || !cell.empty())
      cell += c;
  }
  row.text = trim(text.substr(0, at));
  text.remove_prefix(at);
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  ++line;
  for (std::string& cell : row.cells) cell = std::string(trim(cell));
  while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
  return row;
}

std::vector<TableRow> table_rows(std::string_view text, char separator) {
  std::vector<TableRow> rows;
  for (int line = 1; !text.empty();) {
    TableRow row = take_row(text, separator, line);
    // Spreadsheets write empty cells and empty rows as bare separators.
    row.text = row.text.substr(0, row.text.find_last_not_of(",; \t") + 1);
    if (!row.text.empty() && !row.cells.empty() && !row.text.starts_with("# ")) rows.push_back(std::move(row));
  }
  return rows;
}

/// The one that parts the most rows. Commas come last, since they also stand in names and numbers.
char separator_of(std::string_view text) {
  constexpr size_t kSampleBytes = 65'536;
  return std::ranges::max(std::string_view("\t;|,"), {}, [&](char separator) {
    return std::ranges::count_if(table_rows(text.substr(0, kSampleBytes), separator),
                                 [](const TableRow& row) { return row.cells.size() > 1; });
  });
}

bool names_image(std::string_view cell) {
  constexpr std::string_view kExtensions[] = {".jpg",  ".jpeg", ".jfif", ".png", ".bmp",
                                              ".webp", ".tif",  ".tiff", ".gif"};
  const size_t dot = cell.rfind('.');
  return dot != std::string_view::npos && std::ranges::count(kExtensions, lower_case(cell.substr(dot))) > 0;
}

bool has_image(const TableRow& row) { return std::ranges::any_of(split(row.text, "\t;|, \""), names_image); }

bool mentions(std::string_view heading, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [lower = lower_case(heading)](std::string_view word) { return lower.find(word) != std::string::npos; });
}

bool mentions_classes(std::string_view heading) {
  return mentions(heading, {"label", "class", "categor", "target", "truth"}) || lower_case(heading) == "y";
}

/// In lower case: "true_label", "True label" and "trueLabel" have the same two.
std::vector<std::string> words_of_heading(std::string_view heading) {
  std::string spaced;
  for (const char c : heading) {
    if (c >= 'A' && c <= 'Z' && !spaced.empty() && spaced.back() >= 'a' && spaced.back() <= 'z') spaced += ' ';
    spaced += c;
  }
  std::vector<std::string> words;
  for (const std::string_view word : split(spaced, " _-./:()[]#"))
    if (!word.empty()) words.push_back(lower_case(word));
  return words;
}

bool heads_predictions(std::string_view heading) {
  return mentions(heading, {"predict", "ypred"}) ||
         std::ranges::any_of(words_of_heading(heading), [](const auto& word) { return word.starts_with("pred"); });
}

/// Whether it is "label", "class_id", "Ground truth" or the like, and no more.
bool spells_class(std::span<const std::string> words) {
  constexpr std::string_view kTrue[] = {"", "true", "actual", "gt", "groundtruth"};
  constexpr std::string_view kClass[] = {"",       "label", "class", "classlabel", "category",
                                         "target", "truth", "y",     "ytrue"};
  constexpr std::string_view kForm[] = {"", "s", "es", "id", "idx", "index", "name", "no", "num", "number", "text"};
  const std::string whole = join(words, "");
  for (const std::string_view truth : kTrue)
    for (const std::string_view noun : kClass)
      for (const std::string_view form : kForm)
        if (!(truth.empty() && noun.empty()) && whole == format("{}{}{}", truth, noun, form)) return true;
  return false;
}

enum class ClassHeading : uint8_t { kNo, kInPart, kExactly };

/// "fine_label" heads classes in part. "superclass", "is_labeled", "has_label" and "label_source" do not.
ClassHeading heads_classes(std::string_view heading) {
  constexpr std::string_view kOtherMatters[] = {"has", "is", "n", "num", "parent", "super"};
  const std::vector<std::string> words = words_of_heading(heading);
  if (words.empty() || std::ranges::count(kOtherMatters, words.front()) > 0) return ClassHeading::kNo;
  for (size_t first = 0; first < words.size(); ++first) {
    // As an ending, "y" is a coordinate.
    if (spells_class(std::span(words).subspan(first)) && (first == 0 || words[first] != "y"))
      return first == 0 ? ClassHeading::kExactly : ClassHeading::kInPart;
  }
  return ClassHeading::kNo;
}

class TruthTable {
 public:
  TruthTable(std::string_view text, std::string_view what, const ClassNames& names)
      : what_(what), names_(names), rows_(table_rows(text, separator_of(text))) {
    if (rows_.empty()) fail(ErrorCode::kInvalidFile, "{} has no rows. Save it again.", what);
    for (const TableRow& row : rows_)
      if (row.text.size() > kLongestRow) refuse(row);
    auto first = std::ranges::find_if(rows_, has_image);
    if (first == rows_.end()) first = std::ranges::find_if(rows_, [&](const TableRow& row) { return has_class(row); });
    if (first == rows_.end()) refuse(rows_.back());
    // A shorter row is a title.
    if (first != rows_.begin() && first[-1].cells.size() >= first->cells.size()) heading_ = first[-1];
    rows_.erase(rows_.begin(), first);
    std::erase_if(rows_, [&](const TableRow& row) { return row.cells == heading_.cells; });
    if (rows_.empty()) refuse(heading_);
  }

  std::vector<TruthEntry> entries() const {
    const size_t images = image_column();
    if (std::ranges::any_of(heading_.cells, heads_predictions) && has_only_predictions(images)) {
      fail(ErrorCode::kInvalidFile, "{} has predictions, and no truth. If a column is the truth, head it \"label\".",
           what_);
    }
    const std::optional<TruthEntry> first = as_pair(rows_.front());
    const bool has_pairs = images == 0 && heading_.cells.size() <= 2 &&
                           (rows_.front().cells.size() <= 2 || (first && first->image == rows_.front().cell(0)));
    const size_t classes = has_pairs ? 1 : class_column(images);
    std::vector<TruthEntry> entries;
    for (const TableRow& row : rows_) {
      std::optional<TruthEntry> entry = has_pairs ? as_pair(row) : entry_of(row, row.cell(images), row.cell(classes));
      if (const std::string_view word = row.cell(classes); !entry && !word.empty() && !is_class(word)) {
        fail(ErrorCode::kInvalidFile,
             "line {} of {} has the class {}, which is no whole number, and no label of just one of the model's "
             "classes. "
             "Correct it, or give --labels with the truth's names.",
             row.line, what_, quote(word));
      }
      if (!entry) refuse(row);
      entries.push_back(*std::move(entry));
    }
    return entries;
  }

 private:
  [[noreturn]] void refuse(const TableRow& row) const {
    fail(ErrorCode::kInvalidFile,
         "line {} of {} is {}. Each row must give an image's name and its class: a whole number, or one of the model's "
         "labels, which --labels can give.",
         row.line, what_, quote(row.text));
  }

  bool is_class(std::string_view word) const { return names_.find(word) || class_number(word); }

  bool has_class(const TableRow& row) const {
    return as_pair(row) ||
           (row.cells.size() > 1 && std::ranges::any_of(row.cells, [&](const auto& cell) { return is_class(cell); }));
  }

  std::optional<TruthEntry> entry_of(const TableRow& row, std::string_view image, std::string_view word) const {
    if (image.empty() || !is_class(word)) return std::nullopt;
    return TruthEntry{row.line, std::string(image), std::string(word)};
  }

  /// Names and labels may both hold separators with no quotes, so the longest ending that is a class is taken for it.
  std::optional<TruthEntry> as_pair(const TableRow& row) const {
    if (auto entry = entry_of(row, row.cell(0), row.cell(1)); entry && row.cells.size() == 2) return entry;
    const auto unquoted = [](std::string_view cell) {
      cell = trim(cell);
      return cell.size() >= 2 && cell.front() == '"' && cell.back() == '"' ? cell.substr(1, cell.size() - 2) : cell;
    };
    for (const std::string_view separators : {"\t", ",;", " "}) {
      size_t at = row.text.find_first_of(separators);
      for (size_t tries = 0; at != std::string_view::npos && tries < kMostColumns; ++tries) {
        const std::string_view before = unquoted(row.text.substr(0, at)), after = unquoted(row.text.substr(at + 1));
        if (auto entry = names_image(after) ? entry_of(row, after, before) : entry_of(row, before, after)) return entry;
        at = row.text.find_first_of(separators, at + 1);
      }
    }
    return std::nullopt;
  }

  /// pandas writes the rows' numbers under no heading, and reads them back as "Unnamed: 0".
  bool is_index(size_t column) const {
    if (heading_.cells.empty()) return false;
    const std::string heading = lower_case(heading_.cell(column));
    return heading.empty() || heading == "index" || heading.starts_with("unnamed");
  }

  size_t image_column() const {
    const std::vector<std::string>& cells = rows_.front().cells;
    const auto longest = std::ranges::max_element(
        cells, {}, [](const std::string& cell) { return names_image(cell) ? cell.size() : 0; });
    if (names_image(*longest)) return longest - cells.begin();
    for (const std::string_view word : {"path", "file", "image", "img", "name", "id"})
      for (size_t column = 0; column < heading_.cells.size(); ++column)
        if (!is_index(column) && !mentions_classes(heading_.cell(column)) && mentions(heading_.cell(column), {word}))
          return column;
    return is_index(0) && cells.size() > 2 ? 1 : 0;
  }

  template <class Test>
  bool all_cells(size_t column, Test test) const {
    return std::ranges::all_of(rows_, [&](const TableRow& row) { return test(row.cell(column)); });
  }

  /// The columns that may have the classes.
  std::vector<size_t> candidate_columns(size_t images) const {
    constexpr std::string_view kSplits[] = {"train", "val", "valid", "validation", "test"};
    const auto is_split = [&](std::string_view cell) { return std::ranges::count(kSplits, lower_case(cell)) > 0; };
    std::vector<size_t> columns;
    for (size_t column = 0; column < std::max(heading_.cells.size(), rows_.front().cells.size()); ++column)
      if (column != images && !heads_predictions(heading_.cell(column))) columns.push_back(column);
    const auto keep_if_any = [&](auto test) {
      if (std::ranges::any_of(columns, test)) std::erase_if(columns, std::not_fn(test));
    };
    for (const ClassHeading kind : {ClassHeading::kExactly, ClassHeading::kInPart})
      keep_if_any([&](size_t column) { return heads_classes(heading_.cell(column)) == kind; });
    keep_if_any([&](size_t column) { return !is_index(column) && !all_cells(column, is_split); });
    // Names are surer than numbers. Where only some fit, the rest are reported.
    keep_if_any([&](size_t column) {
      return !all_cells(column, [&](std::string_view cell) { return !names_.find(cell) || class_number(cell); });
    });
    if (!columns.empty() && heads_classes(heading_.cell(columns.front())) != ClassHeading::kNo)
      keep_if_any(
          [&](size_t column) { return all_cells(column, [&](std::string_view cell) { return is_class(cell); }); });
    return columns;
  }

  bool has_only_predictions(size_t images) const {
    return std::ranges::all_of(candidate_columns(images), [&](size_t column) { return is_index(column); });
  }

  size_t class_column(size_t images) const {
    const std::vector<size_t> columns = candidate_columns(images);
    if (columns.empty()) refuse(rows_.front());
    if (columns.size() == 1) return columns.front();
    fail(ErrorCode::kInvalidFile,
         "{} may have its classes in any of the columns {}. Head the right one \"label\", and no other so.", what_,
         join(columns, ", ", [&](size_t column) {
           return heading_.cells.empty() ? std::to_string(column + 1) : quote(heading_.cell(column));
         }));
  }

  std::string_view what_;
  const ClassNames& names_;
  std::vector<TableRow> rows_;
  TableRow heading_;
};

}  // namespace

std::vector<TruthEntry> parse_truth_table(std::string_view text, std::string_view what, const ClassNames& names) {
  return TruthTable(text, what, names).entries();
}

}  // namespace tenon

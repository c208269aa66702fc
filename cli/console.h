// Results go to standard output; notices, progress and errors to standard error.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.h"

namespace tenon::cli {

/// The reader of the results has gone, as `head` does. The program ends without a word.
struct OutputClosed : std::exception {};

/// Makes failed writes into errors rather than signals, and keeps files from taking the place of a closed stream.
void prepare_console();

/// These write at once, and throw if they cannot.
void print(std::string_view text);
/// Such as "1 image" or "2 images".
template <class Count>
std::string number_of(Count count, std::string_view noun) {
  return format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('x') ? "es" : "s");
}

void print_line(std::string_view text);
/// Lines up the columns. Cells are made printable.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent = "");

void notice(std::string_view message);
void report_error(std::string_view message);
/// To standard error, with nothing before it.
void print_error_line(std::string_view text);

/// Whether standard error is a terminal, on which `show_status` may replace the last line.
bool can_redraw();
void show_status(std::string line);

/// A bar that is redrawn on a terminal, and a line for each title elsewhere.
class Progress {
 public:
  void operator()(std::string_view title, int done, int total);

 private:
  std::string title_;
};

}  // namespace tenon::cli

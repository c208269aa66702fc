// The Hungarian method by shortest augmenting paths. Each row also has a column of its own, of no gain, which stands
// for no pair. Few pairs have any gain, so each search visits only the rows that compete with the new one.
#include "pipeline/tracking/assignment.h"

#include <algorithm>
#include <limits>

namespace tenon {
namespace {

class Assigner {
 public:
  Assigner(std::span<const float> gains, int rows, int columns)
      : offers_(rows), row_prices_(rows), column_of_(rows, -1), columns_(columns + rows) {
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        const float gain = gains[static_cast<size_t>(row) * columns + column];
        if (gain > 0) offers_[row].push_back({column, -gain});
      }
      offers_[row].push_back({columns + row, 0});
    }
    for (int row = 0; row < rows; ++row) add(row);
  }

  const std::vector<int>& column_of() const { return column_of_; }

 private:
  static constexpr double kUnreached = std::numeric_limits<double>::infinity();

  struct Offer {
    int column;
    double cost;
  };
  struct Column {
    double price = 0;
    int row = -1;
    // Of the present search.
    double distance = kUnreached;
    int reached_from = -1;
    bool is_settled = false;
  };

  void add(int new_row) {
    std::vector<int> open, settled;
    double distance = 0;
    for (int row = new_row; row >= 0; row = columns_[settled.back()].row) {
      for (const Offer& offer : offers_[row]) {
        Column& column = columns_[offer.column];
        const double through_row = distance + offer.cost - row_prices_[row] - column.price;
        if (column.is_settled || through_row >= column.distance) continue;
        if (column.distance == kUnreached) open.push_back(offer.column);
        column.distance = through_row;
        column.reached_from = row;
      }
      const auto nearest = std::ranges::min_element(open, {}, [&](int column) { return columns_[column].distance; });
      distance = columns_[*nearest].distance;
      columns_[*nearest].is_settled = true;
      settled.push_back(*nearest);
      open.erase(nearest);
    }
    row_prices_[new_row] += distance;
    for (const int place : settled) {
      Column& column = columns_[place];
      if (column.row >= 0) row_prices_[column.row] += distance - column.distance;
      column.price -= distance - column.distance;
    }
    for (int place = settled.back(); place >= 0;) {
      const int row = columns_[place].row = columns_[place].reached_from;
      std::swap(column_of_[row], place);
    }
    for (const std::vector<int>* places : {&open, &settled})
      for (const int place : *places) columns_[place] = {columns_[place].price, columns_[place].row};
  }

  std::vector<std::vector<Offer>> offers_;
  std::vector<double> row_prices_;
  std::vector<int> column_of_;
  std::vector<Column> columns_;
};

}  // namespace

std::vector<int> best_assignment(std::span<const float> gains, int rows, int columns) {
  std::vector<int> chosen = Assigner(gains, rows, columns).column_of();
  std::ranges::replace_if(chosen, [&](int column) { return column >= columns; }, -1);
  return chosen;
}

}  // namespace tenon

#pragma once

#include <array>
#include <cstddef>

namespace tenon {

/// A Kalman filter of a box whose centre and size change at steady rates. Its noise is in proportion to the size.
class BoxMotion {
 public:
  using Corners = std::array<float, 4>;

  explicit BoxMotion(const Corners& first);

  /// While it is hidden its size stays, since the last boxes before that shrank with what was left to see.
  void predict(double frames, bool is_hidden);
  void correct(const Corners& seen);
  Corners box() const;

 private:
  /// The four are independent, so each has a filter of its own.
  struct Coordinate {
    double value = 0, rate = 0;
    double value_variance = 0, covariance = 0, rate_variance = 0;
  };

  double size_along(size_t coordinate) const;

  std::array<Coordinate, 4> coordinates_;  ///< The centre's x and y, the width and the height.
};

}  // namespace tenon

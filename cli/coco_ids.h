#pragma once

#include <set>
#include <span>

#include "media/inputs.h"
#include "tenon/pipeline.h"

namespace tenon::cli {

/// Image ids for a COCO results file that has no truth to take them from. An id is the file's name without its
/// extension, as a number if it is one, and for a video's frame "NAME-12". Where two would be equal, the whole path
/// takes the name's place.
class CocoIds {
 public:
  explicit CocoIds(std::span<const InputFile> inputs);

  /// As JSON.
  std::string id_of(const Frame& frame) const;
  /// The number of inputs that go by their path.
  size_t by_path() const { return by_path_.size(); }

 private:
  std::set<std::string> by_path_;
};

}  // namespace tenon::cli

// The model that `detect --then` runs on each box.
#pragma once

#include "frames.h"

namespace tenon::cli {

std::vector<Option> second_model_options();

/// What the second model says of one box, in each form that is reported.
struct CropReport {
  Json json;            ///< null for a box with no pixel.
  std::string remark;   ///< For the table.
  std::string caption;  ///< For a drawing.
};

class SecondModel {
 public:
  /// Throws UsageError for an option of the second model's that is wrong in itself, or given without one.
  static void check_values(const Arguments& arguments);

  /// Opens the file of --then, on the devices of the detector.
  explicit SecondModel(const Arguments& arguments);

  Pipeline& pipeline() { return *pipeline_; }
  const std::vector<std::string>& files() const { return files_; }
  /// Throws kInvalidArgument if its scores are not finite.
  CropReport report(const Frame& frame, const Detection& found, const std::optional<FrameResult>& crop,
                    const Font* font) const;

 private:
  int top_;
  std::vector<std::string> files_;
  ClassifierSettings settings_;
  std::string output_;
  std::optional<Pipeline> pipeline_;
};

}  // namespace tenon::cli

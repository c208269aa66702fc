#pragma once

#include <map>
#include <set>

#include "media/video_writer.h"
#include "tenon/pipeline.h"

namespace tenon {

/// Saves each still image as NAME.jpg, and the frames of each video or camera as NAME.mp4, where NAME is the source's
/// own without its extension. Sources that share one get NAME-2, NAME-3 and so on. Each file appears whole.
class PictureFolder {
 public:
  /// Makes the folder. Throws if one of the files `inputs` is in it, since that might be written over.
  PictureFolder(std::string path, std::span<const std::string> inputs);

  /// `image` stands for `frame`. A video file's frames must come together.
  void add(const Frame& frame, const Image& image);
  /// Completes the videos.
  void finish();

 private:
  struct Video {
    std::unique_ptr<VideoWriter> writer;
    bool live = false;
  };

  std::string new_path(const std::string& source, std::string_view extension);

  std::string path_;
  std::set<std::string> names_;
  std::map<std::string, Video> videos_;  ///< By source.
};

}  // namespace tenon

#pragma once

#include <map>
#include <set>

#include "media/level_image.h"
#include "media/video_writer.h"
#include "tenon/pipeline.h"

namespace tenon {

/// Saves each still image as NAME.jpg, and the frames of each video or camera as NAME.mp4, where NAME is the source's
/// own without its extension. Where that is taken, it is NAME-2, NAME-3 and so on. Each file appears whole. It replaces
/// only what Tenon drew in an earlier run, and what came from a camera or any address, which may not come again,
/// neither replaces nor is replaced.
class PictureFolder {
 public:
  /// Makes the folder. Throws if one of the files `inputs` is in it, since the next run would take our pictures for
  /// inputs. `notice` may be empty, and hears of the first file that was in the way.
  PictureFolder(std::string path, std::span<const std::string> inputs,
                std::function<void(std::string_view)> notice = {});

  /// `image` stands for `frame`.
  void add(const Frame& frame, const Image& image);
  /// As NAME.png, or NAME-000012.png for a frame of a video.
  void add(const Frame& frame, const LevelImage& image, int bits);
  /// Completes the video of this `Frame::input`, if there is one.
  void end_video(int64_t input);
  /// Completes the videos, or only those of cameras. One that fails throws after the others are saved.
  void finish(bool only_cameras = false);

 private:
  struct Video {
    std::unique_ptr<VideoWriter> writer;
    std::string source;
    bool may_replace = false;
  };

  std::string new_path(const std::string& source, std::string_view extension, bool may_replace);
  void finish(const Video& video);

  std::string path_;
  std::function<void(std::string_view)> notice_;
  std::set<std::string> names_;
  std::map<std::string, int> last_numbers_;  ///< By the plain name.
  std::map<int64_t, Video> videos_;          ///< By input.
};

}  // namespace tenon

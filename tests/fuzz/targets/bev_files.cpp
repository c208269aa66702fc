// BEVFusion's settings, and the files of a frame folder. The first byte says which of them the rest is.
#include "tenon/bev_files.h"

#include <filesystem>
#include <fstream>

#include "base/tensor.h"
#include "harness.h"
#include "io/tensor_file.h"
#include "support/temporary_folder.h"

namespace tenon::fuzz {
namespace {

/// tools/fuzz_seeds.py has them in the same order.
enum class Subject : uint8_t { kSettings, kPoints, kSweeps, kCamera, kToken, kPose, kCount };

void write(const std::string& path, std::string_view content) {
  // ext4 waits for the disk when a file is truncated and written again.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << content;
}

/// A sound frame of one camera.
class FrameFolder : public testing::TemporaryFolder {
 public:
  FrameFolder() {
    write(*this / "0-front.bmp", kOnePixel);
    write(*this / "token.txt", "a");
    write(*this / "sweeps.json", "[]");
    write_floats("cloud.bin", {2, 5});
    for (const char* name : {"camera2lidar", "camera_intrinsics", "lidar2ego", "ego2global"})
      write_floats(format("{}.tensor", name), {4, 4});
    TENON_ASSERT(reads());
  }

  /// Reads it with `content` in place of the file `name`.
  void read_with(const std::string& name, std::string_view content) const {
    const std::string path = *this / name, sound(map_file(path, "file").text());
    write(path, content);
    reads();
    write(path, sound);
  }

 private:
  /// A BMP of 24 bits.
  static constexpr std::string_view kOnePixel = {
      "BM\x3A\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\1\0\0\0\1\0\0\0\1\0\x18\0"
      "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\2\3\0",
      58};

  void write_floats(const std::string& name, const std::vector<int64_t>& shape) const {
    AtomicFile file(*this / name);
    write_tensor_file(Tensor(DType::kF32, shape), file);
    file.commit(false);
  }

  bool reads() const {
    return accepts([&] {
      const BevFrame frame = read_bev_frame(path(), {.cameras = {"FRONT"}});
      TENON_ASSERT(frame.points.shape().at(1) == 5 && frame.images.size() == 1 && frame.calibration.size() == 1);
      read_nuscenes_sample(path());
    });
  }
};

void test_settings(std::string_view text) {
  BevSettings settings;
  if (accepts([&] { settings = parse_bev_settings(text); }))
    TENON_ASSERT(parse_bev_settings(format_bev_settings(settings)) == settings);
}

void test_points(const Bytes& bytes) {
  using enum PointLayout;
  const std::string path = as_file(bytes);
  for (const std::optional<PointLayout> layout :
       std::initializer_list<std::optional<PointLayout>>{std::nullopt, kNuscenes, kKitti, kFloat32, kFloat16})
    for (const int columns : {4, 5})
      accepts([&] { TENON_ASSERT(read_points(path, {layout, columns}).shape().at(1) == columns); });
}

}  // namespace

void test_one(const Bytes& input) {
  static const FrameFolder folder;
  if (input.size() == 0) return;
  const Bytes content = input.slice(1, input.size() - 1);
  const std::string_view text = content.text();
  switch (static_cast<Subject>(static_cast<uint8_t>(input.text()[0]) % static_cast<int>(Subject::kCount))) {
    case Subject::kSettings: test_settings(text); break;
    case Subject::kPoints:
      test_points(content);
      folder.read_with("cloud.bin", text);
      break;
    case Subject::kSweeps:
      // The paths in the list must stay inside the folder.
      if (text.find_first_of("/\\") == std::string_view::npos) folder.read_with("sweeps.json", text);
      break;
    case Subject::kCamera: folder.read_with("camera2lidar.tensor", text); break;
    case Subject::kToken: folder.read_with("token.txt", text); break;
    default: folder.read_with("ego2global.tensor", text);
  }
}

}  // namespace tenon::fuzz

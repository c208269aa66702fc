// jpeglib.h needs FILE and size_t declared first.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
// clang-format on

#include <random>

#include "media/image_formats.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

struct JpegForm {
  int quality = 90;
  std::array<int, 2> sampling = {2, 2};
  unsigned restart_interval = 0;
  bool optimized = false;
  bool progressive = false;
};

/// Flat on the left and ever noisier to the right, so that blocks of every length occur.
std::string noisy_jpeg(const JpegForm& form) {
  constexpr int kWidth = 83, kHeight = 61;
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &bytes, &size);
  info.image_width = kWidth, info.image_height = kHeight, info.input_components = 3, info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, form.quality, TRUE);
  info.comp_info[0].h_samp_factor = form.sampling[0], info.comp_info[0].v_samp_factor = form.sampling[1];
  info.restart_interval = form.restart_interval, info.optimize_coding = form.optimized ? TRUE : FALSE;
  if (form.progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  std::mt19937 random(1);
  std::vector<uint8_t> row(size_t{3} * kWidth);
  for (JSAMPROW start = row.data(); info.next_scanline < kHeight; jpeg_write_scanlines(&info, &start, 1))
    for (size_t at = 0; at < row.size(); ++at) row[at] = random() % (1 + at * at / 250);
  jpeg_finish_compress(&info);
  std::string file(reinterpret_cast<char*>(bytes), size);
  jpeg_destroy_compress(&info);
  std::free(bytes);
  return file;
}

std::optional<std::vector<uint8_t>> pixels_in(const std::string& file) {
  try {
    return decode_image(Bytes::own(std::string(file)), "a").pixels;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool goes_to_hardware(const std::string& file) {
  return measure_plain_jpeg(Bytes::own(std::string(file)), "a").has_value();
}

const JpegForm kBaselineForms[] = {{}, {100, {1, 1}}, {20, {2, 1}, 0, true}, {98, {2, 2}, 1, true}, {75, {1, 1}, 7}};

TEST(Jpeg, HardwareGetsWholeFilesAndNoneThatLibjpegReports) {
  std::mt19937 random(2);
  for (const JpegForm& form : kBaselineForms) {
    const std::string whole = noisy_jpeg(form);
    EXPECT_TRUE(goes_to_hardware(whole)) << form.quality;
    EXPECT_FALSE(goes_to_hardware(std::string(whole).erase(whole.size() / 2, whole.size() / 3))) << form.quality;
    const size_t start = whole.find("\xFF\xDA") + 14;
    int reported = 0;
    for (int round = 0; round < 300; ++round) {
      const size_t at = start + random() % (whole.size() - 2 - start);
      const size_t length = std::min<size_t>(1 + random() % 200, whole.size() - 2 - at);
      const std::string damaged = std::string(whole).replace(at, round % 3 == 2 ? 0 : length,
                                                             round % 3 == 0 ? 0 : length, static_cast<char>(random()));
      if (pixels_in(damaged)) continue;
      ++reported;
      EXPECT_FALSE(goes_to_hardware(damaged)) << form.quality << " " << round;
    }
    EXPECT_GT(reported, 100);
  }
}

TEST(Jpeg, OnlyTheEndMarkMayBeMissing) {
  for (const JpegForm& form : {JpegForm{30}, {30, {1, 1}, 2}, {30, {2, 2}, 0, true, true}}) {
    const std::string whole = noisy_jpeg(form);
    const auto expected = pixels_in(whole).value();
    for (const size_t lost : {1, 2}) EXPECT_EQ(pixels_in(whole.substr(0, whole.size() - lost)), expected);
    // Every cut, so those between scans and at restart markers too. The last byte may hold only padding.
    for (size_t kept = 2; kept < whole.size() - 2; ++kept)
      EXPECT_TRUE(pixels_in(whole.substr(0, kept)).value_or(expected) == expected) << kept << " of " << whole.size();
  }
}

TEST(Jpeg, PaddingIsHarmlessButDataLeftOverIsNot) {
  const std::string whole = noisy_jpeg({}), body = whole.substr(0, whole.size() - 2), end = "\xFF\xD9";
  EXPECT_EQ(pixels_in(body + "stray bytes" + end), pixels_in(whole));
  EXPECT_EQ(pixels_in(body + std::string(5000, '\0') + end), pixels_in(whole));
  EXPECT_EQ(pixels_in(whole + "a trailer"), pixels_in(whole));
  EXPECT_FALSE(pixels_in(body + body.substr(body.size() - 1000) + end));
  // As a download that was given its room at the start and never finished.
  EXPECT_FALSE(pixels_in(body.substr(0, body.size() - 500) + std::string(5000, '\0')));
  EXPECT_FALSE(pixels_in(body.substr(0, body.size() - 500) + std::string(5000, '\0') + end));
}

}  // namespace
}  // namespace tenon::testing

#include "pipeline/bev/sweep_list.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/json.h"
#include "io/text.h"

namespace tenon {

std::vector<Sweep> read_sweep_list(const std::string& path, const PointOptions& options) {
  const nlohmann::json list = parse_json(read_text_file(path, "list of sweeps"), "the file " + quote(path));
  if (!list.is_array() || list.size() > kMostSweeps)
    fail(ErrorCode::kInvalidFile, "{} must be a JSON list of at most {} sweeps", quote(path), kMostSweeps);
  std::vector<Sweep> sweeps;
  for (const nlohmann::json& entry : list) {
    const auto expect = [&](bool holds, std::string_view what) {
      if (!holds) fail(ErrorCode::kInvalidFile, "sweep {} of {} needs {}", sweeps.size() + 1, quote(path), what);
    };
    const auto has_four = [](const nlohmann::json& value) { return value.is_array() && value.size() == 4; };
    expect(entry.contains("points") && entry["points"].is_string(), "\"points\": the path of a point file");
    expect(entry.contains("age") && entry["age"].is_number(), "\"age\": a number of seconds");
    constexpr std::string_view kMatrix = "\"sweep2lidar\": four lists of four numbers";
    expect(entry.contains("sweep2lidar") && has_four(entry["sweep2lidar"]), kMatrix);
    Sweep sweep = {.age_seconds = entry["age"].get<float>()};
    size_t filled = 0;
    for (const nlohmann::json& row : entry["sweep2lidar"]) {
      expect(has_four(row), kMatrix);
      for (const nlohmann::json& number : row) {
        expect(number.is_number(), kMatrix);
        sweep.to_lidar[filled++] = number.get<float>();
      }
    }
    sweep.points = read_points(std::filesystem::path(path).parent_path() / entry["points"].get<std::string>(), options);
    sweeps.push_back(std::move(sweep));
  }
  return sweeps;
}

}  // namespace tenon

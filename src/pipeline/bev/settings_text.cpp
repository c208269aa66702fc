// BEVFusion's settings as JSON.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/json.h"
#include "pipeline/bev/settings.h"

namespace tenon {
namespace {

using nlohmann::json;

constexpr const char* kDefaultsKey = "defaults";

template <class Members, class Visit>
void for_each_key(Members& settings, Visit visit) {
  visit("point_minimum", settings.point_minimum);
  visit("point_maximum", settings.point_maximum);
  visit("voxel_size", settings.voxel_size);
  visit("points_per_voxel", settings.points_per_voxel);
  visit("max_points", settings.max_points);
  visit("max_voxels", settings.max_voxels);
  visit("cameras", settings.cameras);
  visit("image_size", settings.image_size);
  visit("image_scale", settings.image_scale);
  visit("image_crop", settings.image_crop);
  visit("image_mean", settings.image_mean);
  visit("image_std", settings.image_std);
  visit("depth_minimum", settings.depth_minimum);
  visit("depth_maximum", settings.depth_maximum);
  visit("depth_step", settings.depth_step);
  visit("pool_minimum", settings.pool_minimum);
  visit("pool_maximum", settings.pool_maximum);
  visit("pool_cell_size", settings.pool_cell_size);
  visit("classes", settings.classes);
  visit("head_stride", settings.head_stride);
  visit("confidence", settings.confidence);
  visit("box_minimum", settings.box_minimum);
  visit("box_maximum", settings.box_maximum);
}

template <class T>
nlohmann::ordered_json json_of(const T& value) {
  if constexpr (std::is_same_v<T, float>) {
    return json_float(value);
  } else if constexpr (std::is_same_v<T, std::string> || std::is_arithmetic_v<T>) {
    return value;
  } else {
    nlohmann::ordered_json list = nlohmann::ordered_json::array();
    for (const auto& item : value) list.push_back(json_of(item));
    return list;
  }
}

template <class T>
std::string text_of(const T& value) {
  return printed_json(json_of(value));
}

/// False if `value` has another form.
template <class T>
bool read_into(T& member, const json& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    if (value.is_string()) member = value.get<std::string>();
    return value.is_string();
  } else if constexpr (std::is_arithmetic_v<T>) {
    const double number = value.is_number() ? value.get<double>() : NAN;
    const bool fits = std::is_integral_v<T> ? std::abs(number) <= INT32_MAX && number == std::floor(number)
                                            : std::abs(number) <= FLT_MAX;
    if (fits) member = static_cast<T>(number);
    return fits;
  } else {
    if (!value.is_array()) return false;
    if constexpr (std::is_same_v<T, std::vector<std::string>>) member.resize(value.size());
    if (value.size() != member.size()) return false;
    for (size_t i = 0; i < member.size(); ++i)
      if (!read_into(member[i], value[i])) return false;
    return true;
  }
}

}  // namespace

BevSettings parse_bev_settings(std::string_view text, std::string_view name, std::vector<std::string>* defaulted) {
  const json given = parse_json(text, name);
  if (!given.is_object())
    fail(ErrorCode::kInvalidFile, "{} must be a JSON object, such as {{\"confidence\": 0.2}}", name);
  BevSettings settings;
  if (given.contains(kDefaultsKey) && given.at(kDefaultsKey) != std::string(kNuscenes))
    fail(ErrorCode::kInvalidFile, "{} gives {} as {}. The only ones are \"{}\"", name, kDefaultsKey,
         quote(dump_json(given.at(kDefaultsKey))), kNuscenes);
  std::vector<std::string> keys = {kDefaultsKey};
  for_each_key(settings, [&](const char* key, auto& member) {
    keys.emplace_back(key);
    const std::string example = text_of(member);
    if (!given.contains(key)) {
      if (defaulted != nullptr) defaulted->emplace_back(key);
    } else if (!read_into(member, given.at(key))) {
      fail(ErrorCode::kInvalidFile, "{} gives {} as {}. Write it in the form of its default, {}", name, key,
           quote(dump_json(given.at(key))), example);
    }
  });
  for (const auto& item : given.items())
    if (std::ranges::count(keys, item.key()) == 0)
      fail(ErrorCode::kInvalidFile, "{} has the unknown key {}. The keys are {}", name, quote(item.key()),
           join(keys, ", "));
  try {
    check(settings);
  } catch (const Error& error) {
    fail(ErrorCode::kInvalidFile, "in {}, {}", name, error.what());
  }
  return settings;
}

std::string format_bev_settings(const BevSettings& settings) {
  nlohmann::ordered_json all;
  for_each_key(settings, [&](const char* key, const auto& member) { all[key] = json_of(member); });
  return printed_json(all);
}

BevSettings parse_stated_bev_settings(std::string_view text, std::string_view name) {
  // A wrong one of these is refused, by the models' shapes or by a frame, or changes no box.
  constexpr std::string_view kOptional[] = {"max_points", "max_voxels",  "cameras",
                                            "image_size", "head_stride", "confidence"};
  std::vector<std::string> missing;
  BevSettings settings = parse_bev_settings(text, name, &missing);
  std::erase_if(missing, [&](const std::string& key) { return std::ranges::count(kOptional, key) > 0; });
  if (missing.empty() || parse_json(text, name).contains(kDefaultsKey)) return settings;
  fail(ErrorCode::kInvalidArgument,
       "{} must say what the model was trained with for {}. To take those of the published nuScenes models, add "
       "\"{}\": \"{}\"",
       name, join(missing, ", "), kDefaultsKey, kNuscenes);
}

}  // namespace tenon

#include "edit/public_forms.h"

#include <algorithm>
#include <cctype>

#include "io/text.h"

namespace tenon::edit {
namespace {

struct ToAttribute {
  Attribute operator()(const auto& value) const { return value; }
  Attribute operator()(double value) const { return static_cast<float>(value); }
  Attribute operator()(const std::vector<double>& values) const {
    return std::vector<float>(values.begin(), values.end());
  }
  Attribute operator()(const Tensor& tensor) const { return Constant{tensor}; }
};

bool is_in_brackets(std::string_view text) {
  return (text.starts_with('[') && text.ends_with(']')) || (text.starts_with('(') && text.ends_with(')'));
}

std::string_view without_ends(std::string_view text) { return trim(text.substr(1, text.size() - 2)); }

bool is_identifier(std::string_view text) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  return !text.empty() && (text[0] < '0' || text[0] > '9') && std::ranges::all_of(text, is_plain);
}

template <class T>
std::optional<std::vector<T>> parse_list(std::string_view text, std::optional<T> (*parse)(std::string_view)) {
  std::vector<T> values;
  if (text.empty()) return values;
  for (const std::string_view part : split(text, ",")) {
    const std::optional<T> value = parse(part);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

}  // namespace

std::vector<Extent> to_extents(const std::vector<DeclaredSize>& shape) {
  std::vector<Extent> extents;
  for (const DeclaredSize& size : shape) {
    const int64_t* number = std::get_if<int64_t>(&size);
    extents.push_back(number ? Extent{*number} : Extent{std::nullopt, std::get<std::string>(size)});
  }
  return extents;
}

TensorDeclaration to_public(const Declaration& declaration) {
  TensorDeclaration result{declaration.name, static_cast<DType>(declaration.element_type)};
  for (const auto& [size, name] : declaration.shape.value_or(std::vector<Extent>()))
    result.shape.push_back(size ? DeclaredSize(*size) : DeclaredSize(name));
  return result;
}

void set_attributes(Node& node, const AttributeMap& attributes) {
  for (const auto& [name, value] : attributes) {
    if (name.empty()) fail(ErrorCode::kInvalidArgument, "an attribute of {} has no name", quote(node.type));
    node.attributes[name] = std::visit(ToAttribute(), value);
  }
}

std::vector<DeclaredSize> parse_declared_shape(std::string_view text) {
  std::string_view sizes = trim(text);
  const bool is_list = is_in_brackets(sizes) || sizes.find(',') != std::string_view::npos;
  if (is_in_brackets(sizes)) sizes = without_ends(sizes);
  std::vector<DeclaredSize> shape;
  for (const std::string_view part : split(sizes, is_list ? "," : "x")) {
    if (const std::optional<int64_t> number = parse_integer(part); number > 0) {
      shape.emplace_back(*number);
    } else if (is_identifier(part)) {
      shape.emplace_back(std::string(part));
    } else {
      fail(ErrorCode::kInvalidArgument,
           "{} is not a shape. Give a positive number or a name for each axis, as in 8x3x224x224 or "
           "batch,3,height,width",
           quote(text));
    }
  }
  return shape;
}

AttributeValue parse_attribute_value(std::string_view text) {
  text = trim(text);
  if (text.size() >= 2 && text.starts_with('"') && text.ends_with('"'))
    return std::string(text.substr(1, text.size() - 2));
  if (const std::optional<int64_t> integer = parse_integer(text)) return *integer;
  if (const std::optional<double> real = parse_number(text)) return *real;
  if (text.empty()) return std::string();
  const std::string_view list = is_in_brackets(text) ? without_ends(text) : text;
  if (auto integers = parse_list(list, parse_integer)) return std::move(*integers);
  if (auto reals = parse_list(list, parse_number)) return std::move(*reals);
  return std::string(text);
}

}  // namespace tenon::edit

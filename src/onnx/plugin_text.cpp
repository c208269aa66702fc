#include "onnx/plugin_text.h"

#include <map>

#include "onnx/plugin_tokens.h"

namespace tenon::onnx {
namespace {

using Kind = SizeRule::Kind;

/// These also bound how deep an expression nests.
constexpr size_t kLongestDeclaration = 1000;
constexpr size_t kMostNames = 256;
/// What device/plugin.cuh stands in for.
constexpr std::string_view kBuiltInHeaders[] = {"cuda.h",  "cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h", "stdint.h",
                                                "cstdint", "math.h",         "cmath",       "float.h",     "cfloat"};

std::optional<DType> element_type(const std::string& name) {
  static const std::map<std::string, DType> kCNames = {
      {"float", DType::kF32}, {"double", DType::kF64}, {"half", DType::kF16}, {"int", DType::kI32}};
  return kCNames.contains(name) ? kCNames.at(name) : dtype_from_name(name);
}

std::string line_directive(int64_t line, std::string_view file) {
  // Models and engines keep this, and must not tell the folders of the machine that made them.
  std::string name = printable(file.substr(file.rfind('/') + 1));
  std::ranges::replace_if(name, [](char c) { return c == '"' || c == '\\'; }, '_');
  return tenon::format("#line {} \"{}\"\n", line, name);
}

class Parser {
 public:
  PluginText parse(std::string_view text) && {
    if (text.size() > kMaxPluginBytes)
      fail(ErrorCode::kInvalidFile, "a plugin's source may take at most {}", format_bytes(kMaxPluginBytes));
    if (text.find('\0') != std::string_view::npos) fail(ErrorCode::kInvalidFile, "a plugin's source is not text");
    if (text.starts_with("#line ")) read_origin(next_line(text));
    plugin_.source = line_directive(line_, file_);
    for (; !text.empty(); ++line_) read_line(next_line(text));
    for (const auto& [missing, example] :
         {std::pair{plugin_.name.empty(), "operator com.example.Name"},
          {plugin_.outputs.empty(), "output float y[n]"},
          {plugin_.call.empty(), "launch kernel<<<ceil_div(n, 256), 256>>>(x, y, n)"}}) {
      if (missing) fail(ErrorCode::kInvalidFile, "{} lacks a line such as `// tenon: {}`", quote(file_), example);
    }
    return std::move(plugin_);
  }

 private:
  enum class Meaning : uint8_t { kTensor, kType, kSize, kAxes, kInteger, kIntegers, kReal };

  static std::string_view next_line(std::string_view& text) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
    return line;
  }

  void read_origin(std::string_view line) {
    PluginTokens tokens(line, "a plugin's first line");
    tokens.expect("#line");
    line_ = std::max(1, tokens.number<int>("a line number"));
    if (tokens.accept("\"")) file_ = printable(tokens.take(tokens.rest().find('"')));
  }

  void read_line(std::string_view line) {
    PluginTokens tokens(line, tenon::format("{}({})", file_, line_));
    if (tokens.accept("#")) {
      if (tokens.accept("include")) check_include(tokens), line = {};
    } else if (tokens.accept("//") && tokens.accept("tenon:")) {
      if (line.size() > kLongestDeclaration)
        tokens.refuse(tenon::format("a declaration may have at most {} characters", kLongestDeclaration));
      read_declaration(tokens);
    }
    plugin_.source.append(line).append("\n");
  }

  static void check_include(PluginTokens& tokens) {
    tokens.take(1);
    const std::string_view header = tokens.take(tokens.rest().find_first_of(">\""));
    if (std::ranges::count(kBuiltInHeaders, header) > 0) return;
    tokens.refuse(
        tenon::format("cannot include {}: a plugin is one file, so that its engine can rebuild anywhere. "
                      "Copy in what it needs",
                      quote(header)));
  }

  void read_declaration(PluginTokens& tokens) {
    const std::string word = tokens.name("operator, input, attribute, output or launch");
    if (word == "operator" && plugin_.name.empty()) {
      plugin_.name = tokens.name("a name such as com.example.Name", ".:");
      if (const size_t colons = plugin_.name.find("::"); colons != std::string::npos)
        plugin_.name.replace(colons, 2, ".");
    } else if (word == "launch" && plugin_.call.empty()) {
      read_launch(tokens);
    } else if (word == "input") {
      plugin_.inputs.push_back(read_tensor(tokens, true));
    } else if (word == "output") {
      plugin_.outputs.push_back(read_tensor(tokens, false));
      if (tokens.accept("=")) tokens.expect("0"), plugin_.starts_from_zeros = true;
    } else if (word == "attribute") {
      read_attribute(tokens);
    } else if (word == "operator" || word == "launch") {
      tokens.refuse(tenon::format("a plugin has one {}. Put the second in a file of its own", word));
    } else {
      tokens.refuse(tenon::format("{} is none of operator, input, attribute, output and launch", quote(word)));
    }
    tokens.accept(";");
    if (!tokens.rest().empty() && !tokens.accept("//")) tokens.fail_expecting("the end of the line");
  }

  void define(const PluginTokens& tokens, const std::string& name, Meaning meaning) {
    if (!names_.emplace(name, meaning).second) tokens.refuse(tenon::format("{} is declared already", quote(name)));
    if (names_.size() > kMostNames) tokens.refuse(tenon::format("a plugin may declare {} names", kMostNames));
  }

  bool means(const std::string& name, Meaning meaning) const {
    return names_.contains(name) && names_.at(name) == meaning;
  }

  TensorRule read_tensor(PluginTokens& tokens, bool is_input) {
    TensorRule rule{.type_name = tokens.name("a type such as float32 or T"), .place = tokens.place()};
    rule.dtype = element_type(rule.type_name);
    if (!rule.dtype && !means(rule.type_name, Meaning::kType)) {
      if (!is_input || rule.type_name[0] < 'A' || rule.type_name[0] > 'Z')
        tokens.refuse(tenon::format("{} is neither a type such as float32 or int64, nor a name such as T from an input",
                                    quote(rule.type_name)));
      define(tokens, rule.type_name, Meaning::kType);
    }
    define(tokens, rule.name = tokens.name("the tensor's name"), Meaning::kTensor);
    tokens.expect("[");
    while (!tokens.accept("]")) {
      if (!rule.shape.empty() && !tokens.accept(",")) tokens.fail_expecting("',' or ']'");
      rule.shape.push_back(read_axis(tokens, is_input));
    }
    if (is_input && std::ranges::count(rule.shape, Kind::kAxes, &SizeRule::kind) > 1)
      tokens.refuse("an input's shape may have '...' once");
    return rule;
  }

  /// In an input, a new name that stands alone takes its value from the tensor.
  SizeRule read_axis(PluginTokens& tokens, bool is_input) {
    PluginTokens ahead = tokens;
    if (ahead.at_number() || ahead.accept("(") || ahead.accept("-")) return read_sum(tokens);
    const std::string name = ahead.name("a size, or axes such as rows...");
    const bool is_axes = ahead.accept("...");
    if (!is_axes && !ahead.rest().starts_with(',') && !ahead.rest().starts_with(']')) return read_sum(tokens);
    if (is_input && !names_.contains(name)) define(tokens, name, is_axes ? Meaning::kAxes : Meaning::kSize);
    if (!is_axes) return read_sum(tokens);
    if (!means(name, Meaning::kAxes)) tokens.refuse(tenon::format("no input above has the axes {}...", name));
    tokens = ahead;
    return {Kind::kAxes, name};
  }

  SizeRule read_chain(PluginTokens& tokens, std::string_view signs, SizeRule (Parser::*read)(PluginTokens&)) {
    SizeRule left = (this->*read)(tokens);
    while (!tokens.rest().empty() && signs.find(tokens.rest().front()) != std::string_view::npos) {
      SizeRule joined = {Kind::kApply, std::string(tokens.take(1))};
      joined.operands.push_back(std::move(left));
      joined.operands.push_back((this->*read)(tokens));
      left = std::move(joined);
    }
    return left;
  }
  SizeRule read_sum(PluginTokens& tokens) { return read_chain(tokens, "+-", &Parser::read_product); }
  SizeRule read_product(PluginTokens& tokens) { return read_chain(tokens, "*/%", &Parser::read_factor); }

  SizeRule read_factor(PluginTokens& tokens) {
    if (tokens.at_number()) return {.number = tokens.number<int64_t>("a whole number")};
    if (tokens.accept("-")) return {Kind::kApply, "-", 0, {SizeRule(), read_factor(tokens)}};
    SizeRule rule;
    if (tokens.accept("(")) return rule = read_sum(tokens), tokens.expect(")"), rule;
    rule = {Kind::kName, tokens.name("a number or a size's name")};
    if ((rule.name == "min" || rule.name == "max" || rule.name == "ceil_div") && tokens.accept("(")) {
      rule.kind = Kind::kApply;
      for (const char* sign : {",", ")"}) rule.operands.push_back(read_sum(tokens)), tokens.expect(sign);
    } else if (means(rule.name, Meaning::kIntegers)) {
      tokens.expect("[");
      rule.kind = Kind::kElement, rule.number = tokens.number<int64_t>("an index");
      tokens.expect("]");
    } else if (!means(rule.name, Meaning::kSize) && !means(rule.name, Meaning::kAxes) &&
               !means(rule.name, Meaning::kInteger)) {
      tokens.refuse(tenon::format("{} is no input's size and no int attribute above this line", quote(rule.name)));
    }
    return rule;
  }

  void read_attribute(PluginTokens& tokens) {
    const std::string type = tokens.name("int or float");
    if (type != "int" && type != "float")
      tokens.refuse(tenon::format("an attribute is an int or a float, not {}", quote(type)));
    const bool is_integer = type == "int";
    AttributeRule rule{tokens.name("the attribute's name"), is_integer ? DType::kI64 : DType::kF32};
    if (tokens.accept("[")) tokens.expect("]"), rule.is_list = true;
    define(tokens, rule.name, !is_integer ? Meaning::kReal : rule.is_list ? Meaning::kIntegers : Meaning::kInteger);
    if (tokens.accept("=")) {
      std::vector<int64_t> integers;
      std::vector<double> reals;
      if (rule.is_list) tokens.expect("{");
      do {
        if (is_integer)
          integers.push_back(tokens.number<int64_t>("a whole number"));
        else
          reals.push_back(tokens.number<double>("a number")), tokens.accept("f");
      } while (rule.is_list && tokens.accept(","));
      if (rule.is_list) tokens.expect("}");
      const std::vector<int64_t> shape(rule.is_list ? 1 : 0, std::ssize(integers) + std::ssize(reals));
      rule.fallback = is_integer ? tensor_from_integers(rule.dtype, shape, integers)
                                 : tensor_from_doubles(rule.dtype, shape, reals);
    }
    plugin_.attributes.push_back(std::move(rule));
  }

  void read_launch(PluginTokens& tokens) {
    const size_t chevrons = tokens.rest().find("<<<");
    if (chevrons == 0 || chevrons == std::string_view::npos) tokens.fail_expecting("kernel<<<grid, threads>>>(...)");
    const std::string_view function = tokens.take(chevrons);
    tokens.expect("<<<");
    const bool has_axes = tokens.accept("dim3(");
    do plugin_.grid.push_back(read_sum(tokens));
    while (has_axes && plugin_.grid.size() < 3 && tokens.accept(","));
    if (has_axes) tokens.expect(")");
    tokens.expect(",");
    if (tokens.accept("dim3")) tokens.refuse("a block has one axis. Work the others out from threadIdx.x");
    plugin_.threads = read_sum(tokens);
    if (tokens.accept(",")) plugin_.shared_bytes = read_sum(tokens);
    tokens.expect(">>>");
    if (!tokens.rest().starts_with('(')) tokens.fail_expecting("the kernel's arguments");
    plugin_.call =
        line_directive(line_, file_) + tenon::format("::{}{};", function, tokens.take(tokens.rest().find("//")));
    plugin_.launch_place = tokens.place();
  }

  std::string file_ = "plugin.cu";
  int64_t line_ = 1;
  std::map<std::string, Meaning> names_;
  PluginText plugin_;
};

}  // namespace

std::string with_origin(std::string_view source, std::string_view file, int first_line) {
  return line_directive(first_line, file).append(source);
}

PluginText parse_plugin(std::string_view text) { return Parser().parse(text); }

}  // namespace tenon::onnx

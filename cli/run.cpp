#include <algorithm>
#include <cstring>
#include <set>

#include "console.h"
#include "json.h"
#include "options.h"
#include "pipeline/numpy_file.h"
#include "pipeline/tensor_file.h"
#include "values.h"

namespace tenon::cli {
namespace {

std::string first_values(const Tensor& tensor) {
  constexpr int64_t kShown = 6;
  Tensor head(tensor.dtype(), {std::min(tensor.count(), kShown)});
  std::copy_n(tensor.data(), head.size_bytes(), head.data());
  const std::string values = is_float(head.dtype()) || head.dtype() == DType::kU64
                                 ? join(to_doubles(head), " ", [](double value) { return format("{:.5g}", value); })
                                 : join(to_integers(head), " ");
  return tensor.count() > kShown ? values + " ..." : values;
}

void report(const Arguments& arguments, const std::vector<Port>& ports, const TensorMap& outputs) {
  if (arguments.has("--json")) {
    const auto output_json = [&](const Port& port) {
      return Json::object(
          {{"name", port.name}, {"dtype", name_of(port.dtype)}, {"shape", Json::array(outputs.at(port.name).shape())}});
    };
    print_line(Json::object({{"outputs", Json::array(ports, output_json)}}).text());
    return;
  }
  std::vector<std::vector<std::string>> rows;
  rows.reserve(ports.size());
  for (const Port& port : ports)
    rows.push_back({port.name, describe(outputs.at(port.name)), first_values(outputs.at(port.name))});
  print_table(rows);
}

std::map<std::string, std::string> tensor_paths(const Arguments& arguments) {
  const std::map<std::string, std::string> paths = named_values(arguments, "--output", "y=file.tensor", false);
  std::set<std::string> seen = {arguments.get("--outputs").value_or("")};
  for (const auto& [name, path] : paths) {
    if (!path.ends_with(".tensor"))
      wrong_usage("--output writes .tensor files, not {}. For NumPy, give --outputs FILE.npz.", quote(path));
    if (!seen.insert(path).second) wrong_usage("two outputs would go to {}", quote(path));
  }
  return paths;
}

void check_is_output(const std::string& name, const std::vector<Port>& ports) {
  if (std::ranges::count(ports, name, &Port::name) > 0) return;
  fail(ErrorCode::kInvalidArgument, "there is no output {}. The outputs are {}.", quote(name),
       join(ports, ", ", [](const Port& port) { return quote(port.name); }));
}

int run(const Arguments& arguments) {
  check_values(arguments);
  const std::map<std::string, std::string> paths = tensor_paths(arguments);
  const ModelFile given = ModelFile::open(*arguments.get("FILE"));
  const ModelFile file = prepared_model(arguments, given);
  BuildRequest request = run_request(arguments, file);
  std::optional<AtomicFile> output;
  if (const auto path = arguments.get("--outputs")) {
    check_not_an_input(*path, arguments, given);
    output.emplace(*path);
  }
  std::map<std::string, AtomicFile> tensor_files;
  for (const auto& [name, path] : paths) {
    check_not_an_input(path, arguments, given);
    tensor_files.try_emplace(name, path);
  }
  const TensorMap inputs = read_inputs(arguments);
  if (file.model) {
    request.options.import.known_inputs = inputs;
    // A missing input is found before the kernels are compiled.
    request.add_stages = [&](Graphs& graphs) { order_inputs(signature_of(graphs.programs.front().graph), inputs); };
  }
  const std::unique_ptr<Executor> executor = open_executor(file, request);
  for (const auto& [name, path] : paths) check_is_output(name, executor->signature().outputs);
  const TensorMap outputs = executor->run(inputs);
  for (auto& [name, tensor_file] : tensor_files) write_tensor_file(outputs.at(name), tensor_file);
  if (output) {
    write_npz(outputs, *output);
    output->commit();
  }
  for (auto& [name, tensor_file] : tensor_files) tensor_file.commit();
  report(arguments, executor->signature().outputs, outputs);
  return kDone;
}

}  // namespace

Command run_command() {
  return {"run",
          "Run a model or an engine on NumPy arrays",
          {{file_option()},
           input_options(),
           {{"--outputs", "FILE.npz", "Where the outputs go"},
            {"--output", "NAME=FILE.tensor", "One output, as a .tensor file", true},
            json_option()},
           build_options()},
          run};
}

}  // namespace tenon::cli

#include <algorithm>
#include <cstring>

#include "api/session.h"
#include "console.h"
#include "json.h"
#include "options.h"
#include "output_files.h"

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

int run(const Arguments& arguments) {
  check_values(arguments);
  OutputFiles files(arguments);
  const ModelFile given = ModelFile::open(*arguments.get("FILE"));
  const EngineOptions options = options_from(arguments);
  BuildJob job = run_job(given, options);
  files.open(arguments, given);
  const TensorMap inputs = read_inputs(arguments);
  if (job.file.model) {
    job.request.options.import.known_inputs = inputs;
    job.request.check.probes = {inputs};
    // A missing input is found before the kernels are compiled.
    job.request.add_stages = [&](Graphs& graphs) { order_inputs(signature_of(graphs.programs.front().graph), inputs); };
  }
  Session::State session(std::move(job), options);
  const std::vector<Port> ports = session.latest()->signature.outputs;
  files.check_names(ports);
  const TensorMap outputs = session.run(inputs);
  files.write(outputs);
  report(arguments, ports, outputs);
  return kDone;
}

}  // namespace

Command run_command() {
  return {"run",
          "Run a model or an engine on NumPy arrays",
          {{file_option()}, input_options(), output_options(), {json_option()}, build_options()},
          run};
}

}  // namespace tenon::cli

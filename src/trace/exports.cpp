#include "trace/exports.h"

#include <tuple>

#include "base/format.h"
#include "io/json.h"
#include "trace/microseconds.h"

namespace tenon::trace {
namespace {

void write_if_full(std::string& text, AtomicFile& file) {
  if (text.size() < size_t{1} << 20) return;
  file.write(text);
  text.clear();
}

std::vector<std::string> names_as(const Names& names, std::string (*encode)(std::string_view)) {
  std::vector<std::string> texts(names.size());
  for (uint32_t i = 0; i < names.size(); ++i) texts[i] = encode(demangled(names[i]));
  return texts;
}

std::string csv_cell(std::string_view text) {
  // A spreadsheet would run a cell that starts with one of these.
  std::string cell = text.find_first_of("=+-@") == text.find_first_not_of(' ') && !text.empty() ? "\"'" : "\"";
  for (const char c : printable(text)) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string_view name_of(Activity activity) { return kActivityNames.at(static_cast<size_t>(activity)); }

/// Gives events their tracks. Viewers need the events of a track to nest, and those of one stream may overlap, as in a
/// graph with branches or with dependent launch, so a stream or a thread gets as many tracks as it needs.
class Tracks {
 public:
  /// Adds the track's name to `text` at its first use.
  int track_of(const Event& event, int process, const std::vector<TracedGpu>& gpus, std::string& text) {
    std::vector<Track>& tracks = lanes_[{process, event.on_gpu() ? event.device : UINT32_MAX, event.lane}];
    for (Track& track : tracks) {
      while (!track.open_until.empty() && track.open_until.back() <= event.start_ns) track.open_until.pop_back();
      if (!track.open_until.empty() && (event.on_gpu() || event.end_ns > track.open_until.back())) continue;
      track.open_until.push_back(event.end_ns);
      return track.number;
    }
    tracks.push_back({++count_, {event.end_ns}});
    const std::string lane = event.on_gpu() ? format("GPU {} stream {}", gpus[event.device].device, event.lane)
                                            : format("Thread {}", event.lane);
    text += format(R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}{}"}}}},)"
                   "\n",
                   process, count_, lane, tracks.size() > 1 ? format(" ({})", tracks.size()) : "");
    return count_;
  }

 private:
  struct Track {
    int number = 0;
    std::vector<uint64_t> open_until;
  };
  std::map<std::tuple<int, uint32_t, uint32_t>, std::vector<Track>> lanes_;
  int count_ = 0;
};

std::string arguments_of(const Event& event) {
  if (event.activity == Activity::kRange) return "";
  std::string text = format(R"("correlation":{})", event.correlation);
  if (event.graph != 0) text += format(R"(,"graph":{})", event.graph);
  if (event.activity == Activity::kKernel)
    return text + format(R"(,"grid":[{}],"block":[{}],"registers":{},"shared_bytes":{})", join(event.grid, ","),
                         join(event.block, ","), event.registers,
                         event.static_shared_bytes + event.dynamic_shared_bytes);
  return event.on_gpu() ? text + format(R"(,"bytes":{})", event.bytes) : text;
}

}  // namespace

void write_csv(Recording& recording, AtomicFile& file) {
  const std::vector<std::string> names = names_as(recording.names(), csv_cell);
  std::string text =
      "kind,name,start_us,duration_us,process,thread,device,context,stream,graph,correlation,bytes,grid_x,grid_y,"
      "grid_z,block_x,block_y,block_z,registers,static_shared_bytes,dynamic_shared_bytes\n";
  recording.replay([&](const Event& event, const TracedProcess& process) {
    text += format("{},{},{},{},{},", name_of(event.activity), names[event.name],
                   microseconds(event.start_ns - recording.start_ns()), microseconds(event.duration_ns()),
                   process.header.process);
    if (event.on_gpu())
      text += format(",{},{},{},{},", recording.gpus()[event.device].device, event.context, event.lane, event.graph);
    else
      text += format("{},,,,,", event.lane);
    if (event.activity == Activity::kKernel)
      text += format("{},,{},{},{},{},{},{},{},{},{}\n", event.correlation, event.grid[0], event.grid[1], event.grid[2],
                     event.block[0], event.block[1], event.block[2], event.registers, event.static_shared_bytes,
                     event.dynamic_shared_bytes);
    else
      text += format("{},{},,,,,,,,,\n", event.correlation, event.on_gpu() ? std::to_string(event.bytes) : "");
    write_if_full(text, file);
  });
  file.write(text);
}

void write_chrome_trace(Recording& recording, AtomicFile& file) {
  const std::vector<std::string> names = names_as(recording.names(), json_string);
  std::string text = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
  Tracks tracks;
  recording.replay([&](const Event& event, const TracedProcess& process) {
    const int track = tracks.track_of(event, process.header.process, recording.gpus(), text);
    text += format(R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}}}},)"
                   "\n",
                   name_of(event.activity), names[event.name], process.header.process, track,
                   microseconds(event.start_ns - recording.start_ns()), microseconds(event.duration_ns()),
                   arguments_of(event));
    write_if_full(text, file);
  });
  text += join(recording.processes(), ",\n", [](const TracedProcess& process) {
    return format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})", process.header.process,
                  json_string(process.header.program.data()));
  });
  file.write(text + "\n]}\n");
}

}  // namespace tenon::trace

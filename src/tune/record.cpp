#include "tune/record.h"

#include <cerrno>
#include <fstream>

#include "base/open_file.h"

namespace tenon {

void record_timings(const std::string& file, const Group& group, int uses, const Target& target,
                    std::span<const Candidate* const> candidates, std::span<const TrialResult> results) {
  std::string text = format("layer\t{}\t{}\t{}\t{:.0f}\n", printable(describe(group).name), uses,
                            target.multiprocessors, target.bytes_per_us);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].correct) continue;
    const Candidate& one = *candidates[i];
    text += format("{}\t{}\t{:.2f}\t{:.2f}", one.family, one.variant, results[i].us, one.estimated_us);
    if (one.tiled) {
      const TileWork& work = one.tiled->work;
      text += format("\t{:.0f}\t{}\t{:.0f}\t{:.0f}\t{:.0f}\t{:.0f}\t{:d}\t{:.0f}\t{:.0f}", work.blocks, work.resident,
                     work.multiply_cycles, work.loaded_bytes, work.bytes_in_flight, work.unhidden_cycles,
                     work.takes_turns, work.lines, one.tiled->memory_bytes);
    }
    text += '\n';
  }
  if (!(std::ofstream(file, std::ios::app) << text << std::flush)) fail_io("write", file, errno);
}

}  // namespace tenon

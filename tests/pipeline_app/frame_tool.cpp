// Runs frames of raw pixels through an engine, and writes each one's map (six doubles) and first output to a file.
//   frame_tool ENGINE OUTPUT
// A line of standard input is: FILE WIDTH HEIGHT PITCH FORMAT MEMORY, and perhaps the six numbers of a warp.
// The frames go through the queue, in batches, and then one by one through the direct call, which must agree.
#include <algorithm>
#include <iostream>
#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "driver/resources.h"
#include "tenon/pipeline.h"

namespace tenon {
namespace {

Frame frame_from(const std::string& line) {
  std::istringstream words(line);
  Frame frame;
  int pixel_format = 0;
  int memory = 0;
  words >> frame.source >> frame.width >> frame.height >> frame.pitch_bytes >> pixel_format >> memory;
  frame.format = static_cast<PixelFormat>(pixel_format);
  frame.memory = static_cast<FrameMemory>(memory);
  Affine warp;
  for (double& number : warp.m) words >> number;
  if (words) frame.warp = warp;

  const Bytes bytes = map_file(frame.source, "frame");
  frame.owner = {bytes.owner(), bytes.data()};
  if (frame.memory == FrameMemory::kPinned) {
    const std::shared_ptr<uint8_t> pinned = allocate_pinned(bytes.size());
    std::ranges::copy(bytes.text(), pinned.get());
    frame.owner = pinned;
  } else if (frame.memory == FrameMemory::kDevice) {
    const auto buffer = std::make_shared<DeviceBuffer>(0, bytes.size());
    buffer->upload(bytes.span());
    frame.owner = {buffer, buffer->data()};
  }
  frame.pixels = static_cast<const uint8_t*>(frame.owner.get());
  return frame;
}

std::span<const std::byte> bytes_of(const FrameResult& result) {
  const Tensor& tensor = result.outputs.begin()->second;
  return {tensor.data(), tensor.size_bytes()};
}

void run(const std::string& engine, const std::string& path) {
  std::vector<Frame> frames;
  for (std::string line; std::getline(std::cin, line);) frames.push_back(frame_from(line));
  Pipeline pipeline(Engine::load(engine));
  std::vector<std::future<FrameResult>> futures;
  futures.reserve(frames.size());
  for (const Frame& frame : frames) futures.push_back(pipeline.submit(frame));
  AtomicFile output(path);
  for (size_t i = 0; i < frames.size(); ++i) {
    const FrameResult result = futures[i].get();
    const FrameResult direct = pipeline.run(frames[i]);
    TENON_ASSERT(std::ranges::equal(bytes_of(result), bytes_of(direct)));
    output.write(std::as_bytes(std::span(result.to_source.m)));
    output.write(bytes_of(result));
  }
  output.commit(false);
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  try {
    tenon::run(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

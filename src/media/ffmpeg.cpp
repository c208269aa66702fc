#include "media/ffmpeg.h"

#include <array>
#include <csignal>
#include <system_error>

#include "base/environment.h"
#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

constexpr auto kMoment = std::chrono::milliseconds(20);

Process start_ffmpeg(const std::vector<std::string>& arguments, Ffmpeg::Role role, std::string_view purpose) {
  const std::string chosen = variable("TENON_FFMPEG");
  const bool decodes = role == Ffmpeg::Role::kDecoder;
  ProcessRequest request = {.words = {chosen.empty() ? "ffmpeg" : chosen, "-nostdin", "-hide_banner", "-nostats",
                                      "-loglevel", decodes ? "repeat+level+info" : "repeat+level+error"},
                            .input = Wire::kChannel,
                            .output = Wire::kChannel,
                            .errors = Wire::kChannel,
                            .variables = {{"AV_LOG_FORCE_NOCOLOR", "1"}},
                            .hears_terminal = false};
  request.words.insert(request.words.end(), arguments.begin(), arguments.end());
  // A service manager signals every process of a service, and the encoder must live to take our last frames.
  if (!decodes) request.held_signals = {SIGINT, SIGTERM, SIGHUP};
  try {
    return Process(request);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::resource_unavailable_try_again || error.code() == std::errc::not_enough_memory) {
      fail(ErrorCode::kOutOfMemory, "{} needs another process: {}. Raise the limits on memory and processes.", purpose,
           error.code().message());
    }
    fail(error.code() == std::errc::no_such_file_or_directory ? ErrorCode::kUnsupported : ErrorCode::kIo,
         "{} needs FFmpeg, and {} did not start: {}. Install it, as with `apt install ffmpeg`, or point TENON_FFMPEG "
         "at it.",
         purpose, quote(request.words[0]), error.code().message());
  }
}

}  // namespace

Ffmpeg::Ffmpeg(const std::vector<std::string>& arguments, Role role, std::string_view purpose)
    : process_(start_ffmpeg(arguments, role, purpose)) {}

int Ffmpeg::release(std::string_view purpose) {
  static const int major = [&] {
    Ffmpeg program({"-version"}, Role::kDecoder, purpose);
    program.end_input();
    std::string text(size_t{1} << 16, '\0');
    std::span unfilled = std::as_writable_bytes(std::span(text));
    for (std::optional<size_t> length; length != 0U && !unfilled.empty();
         unfilled = unfilled.subspan(length.value_or(0)))
      length = program.read_some(unfilled);
    // Builds name their release in many ways, and their libraries in one: FFmpeg 5 has libavformat 59.
    constexpr std::string_view kLibrary = "\nlibavformat ";
    constexpr int kLibraryLead = 54, kNewest = 8;
    const size_t at = text.find(kLibrary);
    const auto number =
        at == std::string::npos ? std::nullopt : parse_integer(trim(text.substr(at + kLibrary.size(), 5)));
    return number ? static_cast<int>(*number) - kLibraryLead : kNewest;
  }();
  return major;
}

FfmpegLog& Ffmpeg::log() {
  std::array<char, 4096> text{};
  while (process_.errors().is_open()) {
    const std::optional<size_t> length = process_.errors().read_some(std::as_writable_bytes(std::span(text)));
    if (!length) break;
    log_.add(length == 0U ? "\n" : std::string_view(text.data(), *length));
    if (length == 0U) process_.errors().close();
  }
  return log_;
}

void Ffmpeg::await(Channel::Wish wish) {
  Channel::await({wish, {process_.errors()}}, kMoment);
  log();
}

std::optional<size_t> Ffmpeg::read_some(std::span<std::byte> bytes) {
  if (const std::optional<size_t> length = process_.output().read_some(bytes)) return length;
  await({process_.output()});
  return process_.output().read_some(bytes);
}

bool Ffmpeg::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::optional<size_t> length = process_.input().write_some(std::as_bytes(std::span(bytes)));
    if (length == 0U) return false;
    if (!length) await({process_.input(), true});
    bytes.remove_prefix(length.value_or(0));
  }
  return true;
}

bool Ffmpeg::wait() {
  process_.input().close();
  process_.output().close();
  while (process_.errors().is_open()) await({process_.errors()});
  const std::optional<Ending> ending = process_.wait();
  return ending ? ending->status == 0 : log_.damage().empty();
}

}  // namespace tenon

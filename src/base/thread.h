#pragma once

#include <functional>
#include <string_view>
#include <thread>

namespace tenon {

/// Throws kOutOfMemory if the system refuses another thread. `to_need_fewer` is the cure that the message gives, such
/// as "Set TENON_THREADS lower".
std::thread start_thread(std::function<void()> work, std::string_view to_need_fewer);

}  // namespace tenon

#pragma once

namespace tenon::cli {

/// From now on Ctrl-C, SIGTERM and SIGHUP only ask the command to stop, so that it can finish its files. A second
/// Ctrl-C ends the program at once, and so does another of those signals once a few seconds have passed.
void watch_for_interruption();

/// The signal that asked, or zero.
int interrupting_signal();
/// Ends the program by that signal, as shells and service managers expect. Returns if there was none.
void end_if_interrupted();

}  // namespace tenon::cli

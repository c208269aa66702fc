// What scripts read: the labels of trtexec's log and the keys of its JSON files.
#pragma once

#include "engine/plan.h"
#include "trtexec/measure.h"

namespace tenon::trtexec {

/// The averages, the performance summary and its warnings.
void log_performance(const Measurement& measurement, const Options& options, const Log& log);
std::string times_json(const Measurement& measurement);

/// The names of each step's nodes, joined by " + ". No two are equal.
std::vector<std::string> layer_names(const Program& program);
std::string layer_info_json(const Program& program);

/// `samples` has each step's milliseconds in each run.
void log_profile(const Program& program, const std::vector<std::vector<double>>& samples, const Log& log);
std::string profile_json(const Program& program, const std::vector<std::vector<double>>& samples);

void log_outputs(const Signature& signature, const TensorMap& outputs, const Log& log);
std::string outputs_json(const Signature& signature, const TensorMap& outputs);

}  // namespace tenon::trtexec

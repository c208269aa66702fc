// How `inspect` and `bench` show a step of a plan.
#pragma once

#include "engine/plan.h"
#include "json.h"

namespace tenon::cli {

Json::Members layer_members(const StepInfo& info);
/// Its name, its precision, its variant, and the first few of the model's nodes in it with any remarks.
std::vector<std::string> layer_cells(const StepInfo& info);

}  // namespace tenon::cli

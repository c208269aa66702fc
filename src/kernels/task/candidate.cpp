#include "kernels/task/candidate.h"

#include "base/format.h"

namespace tenon {

Candidate::Candidate(std::string_view method, std::string_view details, const Estimate& estimate,
                     std::function<Launch()> generate)
    : method(method),
      variant(details.empty() ? std::string(method) : format("{} {}", method, details)),
      estimated_us(estimate.us),
      tiled(estimate.tiled),
      generate(std::move(generate)) {}

Candidate generic_candidate(double estimated_us, std::function<Launch()> generate, std::string_view method) {
  Candidate candidate(method, "", estimated_us, std::move(generate));
  candidate.generic = true;
  return candidate;
}

bool has_form(const View& view, const OperandForm& form) {
  return view.dtype == form.dtype && (has_aligned_lines(view, form.inner_axis, 16) ||
                                      (form.other_axis && has_aligned_lines(view, *form.other_axis, 16)));
}

}  // namespace tenon

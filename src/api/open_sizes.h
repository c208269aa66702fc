// The sizes that a model leaves open, and the ranges to build it for as calls bring new ones.
#pragma once

#include "compiler/build_options.h"

namespace tenon {

using InputShapes = std::vector<std::vector<int64_t>>;

/// An input as the model declares it.
struct OpenInput {
  struct Axis {
    std::optional<int64_t> size;
    std::string name;  ///< Axes of one name are equal in every call.
  };

  std::string name;
  DType dtype = DType::kF32;              ///< As the options change it.
  std::optional<std::vector<Axis>> axes;  ///< Nothing if even the rank is open.
};

/// Throws kUnsupported for an element type that Tenon lacks.
std::vector<OpenInput> open_inputs(const SourceModel& model, const PortTypes& types);

/// Whether any size is open, from `first_axis` on.
bool has_open_size(std::span<const OpenInput> inputs, size_t first_axis = 0);

/// The names by which `shapes` could give the open sizes that it does not, other than the batches.
std::set<std::string> sizes_without_range(std::span<const OpenInput> inputs, const ShapeRanges& shapes);

bool takes_shapes(const Signature& signature, std::span<const std::vector<int64_t>> shapes);
/// Whether `wide` takes the smallest, the typical and the largest inputs of `narrow`.
bool covers(const Signature& wide, const Signature& narrow);

/// What to build for a call with these shapes, the best first and the call's own last. `built` are the networks there
/// are so far, the newest first.
///
/// A size that has never changed stays fixed, since its kernels are then the quickest. One that has changed gets a
/// range from 1 with room to grow, so that few builds follow; the import narrows that to what the model takes. With
/// `will_change`, every open size counts as changed.
std::vector<ShapeRanges> ranges_to_try(std::span<const OpenInput> inputs, std::span<const Signature* const> built,
                                       const InputShapes& shapes, bool will_change = false);

}  // namespace tenon

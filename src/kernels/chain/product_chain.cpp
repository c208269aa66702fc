#include "kernels/chain/product_chain.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/codegen/core_matrices.h"
#include "kernels/product/halo_wgmma.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

/// Its terms lie in shared memory.
constexpr int64_t kMostMiddleColumns = 4096;
constexpr int kMostHeldBytes = 1024;

int columns_of(const Gemm& gemm) { return static_cast<int>(gemm.columns.constant()); }

/// The least tile that has all the columns and is a whole number of the next product's slices of depth, or else 0.
int width_for(const Gemm& gemm, bool is_held) {
  for (const int width : kWgmmaWidths)
    if (width >= gemm.columns.constant() && (!is_held || width * size_of(gemm.task.output.dtype) % 32 == 0))
      return width;
  return 0;
}

std::optional<Gemm> link_of(const Group& group, size_t member, const Target& target) {
  const Task& task = group.tasks[member];
  std::optional<Gemm> gemm = Gemm::of(task, target);
  const auto is_inner = [&](const View& side) { return !group.loads(member, side); };
  if (!gemm || !gemm->constant_b || !is_one(gemm->batches) || gemm->exact || gemm->halved || task.partners ||
      gemm->operand == DType::kF8E4M3 || gemm->rows.max() > INT32_MAX / 2 || elementwise_sides(task).size() > 2 ||
      std::ranges::any_of(task.sides, is_inner))
    return std::nullopt;
  return gemm;
}

/// The channel of `next`'s input at which the rows of `gemm`'s result lie, if each lies within the same row of that.
std::optional<int> start_within(const Gemm& gemm, const Gemm& next) {
  const View &made = gemm.task.output, taken = next.a();
  const Dim start = made.offset - taken.offset;
  if (!next.is_pointwise() || made.dtype != next.operand || made.strides[gemm.column_axis] != Dim(1) ||
      !gemm.columns.is_multiple_of(4 / size_of(made.dtype)) || !start.is_constant() || start.constant() < 0 ||
      start.constant() + gemm.columns.constant() > next.depth.constant() ||
      runs_of(made, gemm.row_axes) != runs_of(taken, next.row_axes))
    return std::nullopt;
  return static_cast<int>(start.constant());
}

std::optional<ProductChain> chain_of(const Group& group, const std::optional<Gemm>& head, const Gemm& middle,
                                     const std::optional<Gemm>& tail) {
  ProductChain chain = {group, head, middle, tail};
  if (!middle.is_pointwise() || middle.columns.constant() > kMostMiddleColumns ||
      middle.depth.constant() > kMostHeldBytes)
    return std::nullopt;
  if (head) {
    const std::optional<int> start = start_within(*head, middle);
    chain.head_width = width_for(*head, true);
    if (!start || chain.head_width == 0) return std::nullopt;
    chain.head_start = *start;
  }
  if (tail) {
    chain.tail_width = width_for(*tail, false);
    if (start_within(middle, *tail) != 0 || middle.columns != tail->depth || chain.tail_width == 0) return std::nullopt;
  }
  const int in_chunk = 16 / size_of(middle.operand);
  const bool loads = chain.loaded_depth() > 0;
  if (group.joins != (head && loads) || chain.held_bytes() > kMostHeldBytes ||
      (loads && (chain.head_start % in_chunk != 0 || chain.loaded_depth() % in_chunk != 0 ||
                 !middle.depth.is_multiple_of(in_chunk))))
    return std::nullopt;
  return chain;
}

/// The columns of a tile, from `first` on, in the order of depth in which threads hold them when they have runs of
/// `run`.
Places held_places(int64_t first, int width, int64_t end, int run, DType dtype) {
  const int in_word = 4 / size_of(dtype);
  Places places;
  for (int k = 0; k < width; ++k) {
    const int element = k / (4 * in_word) * in_word + k % in_word, thread = k / in_word % 4;
    const int64_t column = first + element / run * 4 * run + thread * run + element % run;
    places.push_back(column < end ? column : -1);
  }
  return places;
}

Places middle_depths(const ProductChain& chain) {
  const DType dtype = chain.middle.operand;
  const int made = chain.head ? columns_of(*chain.head) : 0;
  Places depths;
  if (chain.head)
    depths = held_places(chain.head_start, chain.head_width, chain.head_start + made,
                         chain.head->direct_run(chain.head_width), dtype);
  const int loaded_width = chain.held_bytes() / size_of(dtype) - chain.head_width;
  for (const int64_t place : held_places(0, loaded_width, chain.loaded_depth(), 16 / size_of(dtype), dtype))
    depths.push_back(place < chain.head_start ? place : place + made);
  return depths;
}

void write_slice_weights(KernelWriter& writer, const ProductChain& chain, const Slicing& slicing) {
  struct Block {
    bool is_tails;
    Places columns, depths;
  };
  const int width = slicing.columns, columns = columns_of(chain.middle), run = chain.middle.direct_run(width);
  const Places depths = middle_depths(chain);
  std::vector<Block> blocks;
  for (int first = 0; first < columns; first += width) {
    blocks.push_back({false, shuffled_places(first, width, columns, run), depths});
    if (const std::optional<Gemm>& tail = chain.tail)
      blocks.push_back({true,
                        shuffled_places(0, chain.tail_width, columns_of(*tail), tail->direct_run(chain.tail_width)),
                        held_places(first, width, columns, run, tail->operand)});
  }
  const std::array weights = {CoreMatrices(chain.middle), CoreMatrices(chain.tail ? *chain.tail : chain.middle)};
  write_bytes(writer, "slice_weights", format("slices of {} after {}", width, chain.head_width),
              ceil_div(columns, width) * chain.slice_bytes(slicing), [=](std::vector<std::byte>& bytes) {
                std::array readers = weights;
                for (const Block& block : blocks)
                  readers[block.is_tails ? 1 : 0].append(block.columns, block.depths, bytes);
              });
}

/// With room for the overhang of any slice.
int term_bytes_of(const std::optional<Gemm>& gemm, int width) {
  return !gemm || !gemm->task.bias ? 0 : (gemm->task.scale ? 8 : 4) * width;
}

int middle_term_bytes(const Gemm& middle) { return term_bytes_of(middle, round_up(columns_of(middle), 4) + 128); }

void write_link(KernelWriter& writer, std::string_view name, const Gemm& gemm, int width, bool ragged_rows) {
  writer.member(name, [&] {
    gemm.write_output(writer, width, ragged_rows, gemm.direct_run(width));
    writer.constant("kStores", writer.is_in_memory(gemm.task.output));
  });
}

}  // namespace

std::vector<ProductChain> ProductChain::of(const Group& group, const Target& target) {
  std::vector<Gemm> links;
  for (size_t member = 0; member < group.tasks.size(); ++member) {
    const std::optional<Gemm> link = link_of(group, member, target);
    if (!link) return {};
    links.push_back(*link);
  }
  std::vector<ProductChain> chains;
  const auto add = [&](const std::optional<ProductChain>& chain) {
    if (chain) chains.push_back(*chain);
  };
  add(chain_of(group, links[0], links[1], links.size() > 2 ? std::optional(links[2]) : std::nullopt));
  if (links.size() == 2) add(chain_of(group, std::nullopt, links[0], links[1]));
  return chains;
}

int ProductChain::loaded_depth() const {
  return static_cast<int>(middle.depth.constant()) - (head ? columns_of(*head) : 0);
}

int ProductChain::held_bytes() const {
  const int size = size_of(middle.operand);
  return head_width * size + round_up(loaded_depth() * size, 64);
}

std::vector<Slicing> ProductChain::slicings(double tiles, const Target& target) const {
  const int columns = columns_of(middle), whole = width_for(middle, tail.has_value());
  std::vector<Slicing> all;
  if (whole > 0 && whole <= 128) all.push_back({whole});
  for (const int width : {128, 64, 32})
    if (width < columns && (columns % width == 0 || columns > 4 * width || (width == 64 && whole != 80 && whole != 96)))
      all.push_back({width});
  if (tail) return all;
  for (Slicing& slicing : all)
    for (int parts = slices(slicing); parts > 1 && slicing.parts == 1; --parts)
      if (slices(slicing) % parts == 0 && tiles * parts <= target.multiprocessors) slicing.parts = parts;
  return all;
}

int ProductChain::slices(const Slicing& slicing) const {
  return ceil_div(columns_of(middle), slicing.columns) / slicing.parts;
}

int ProductChain::slice_bytes(const Slicing& slicing) const {
  return slicing.columns * (held_bytes() + (tail ? tail_width * size_of(tail->operand) : 0));
}

int ProductChain::term_bytes() const {
  return term_bytes_of(head, head_width) + middle_term_bytes(middle) + term_bytes_of(tail, tail_width);
}

int ProductChain::registers(const Slicing& slicing) const {
  const int sums = slicing.columns / 2, ahead = held_bytes() / 8 + middle.side_registers(sums);
  const int in_head =
      head ? head_width / 2 + head->side_registers(head_width / 2) - head_width * size_of(middle.operand) / 8 : 0;
  return ahead + std::max(in_head, sums + tail_width / 2 + (tail ? 8 : 0));
}

std::string ProductChain::details(const Slicing& slicing) const {
  return format("head {} slices {}{}", head_width, slicing.columns,
                slicing.parts > 1 ? format(" parts {}", slicing.parts) : "");
}

void ProductChain::write(KernelWriter& writer, const Slicing& slicing, bool ragged_rows, int spare_registers) const {
  write_link(writer, "Middle", middle, slicing.columns, ragged_rows);
  if (tail)
    write_link(writer, "Tail", *tail, tail_width, ragged_rows);
  else
    writer.line("using Tail = Middle;");
  if (head) writer.constant("kStores", writer.is_in_memory(head->task.output));
  writer.constant("kHasTail", tail.has_value());
  writer.constant("kHeadSlices", head_width * size_of(middle.operand) / 32);
  writer.constant("kHeadStart", head_start);
  writer.constant("kHeadDepth", head ? columns_of(*head) : 0);
  writer.constant("kLoadedDepth", loaded_depth());
  writer.constant("kSlices", slices(slicing));
  writer.constant("kSidesAhead", middle.side_registers(slicing.columns / 2) <= spare_registers);
  writer.constant("kSliceBytes", slice_bytes(slicing));
  writer.constant("kHeadTermBytes", term_bytes_of(head, head_width));
  writer.constant("kMiddleTermBytes", middle_term_bytes(middle));
  writer.constant("kTailTermBytes", term_bytes_of(tail, tail_width));
  if (const View input = middle.a(); loaded_depth() > 0)
    writer.method(
        "const auto* middle_input(Index row)",
        format("return {} + ({});", writer.pointer(input), offset_code(writer, input, {{"row", middle.row_axes}})));
  write_slice_weights(writer, *this, slicing);
}

Dim ProductChain::write_tiles(KernelWriter& writer, int tile_rows) const {
  if (head)
    head->write_output(writer, head_width, !middle.rows.is_multiple_of(tile_rows), head->direct_run(head_width));
  const Dim tiles = ceil_div(middle.rows, Dim(tile_rows));
  writer.constant("kTileRows", tile_rows);
  writer.size_method("tiles", tiles);
  writer.direction();
  writer.method("At tile(Index index)", "return {0, in_order(index, tiles()) * kTileRows, 0};");
  return tiles;
}

void add_chain(const Group& group, const Target& target, Candidates& candidates) {
  for (const ProductChain& chain : ProductChain::of(group, target)) {
    const size_t before = candidates.size();
    add_chain_wgmma(chain, target, candidates);
    add_chain_patches(chain, target, candidates);
    if (candidates.size() == before) add_chain_mma(chain, target, candidates);
  }
}

}  // namespace tenon

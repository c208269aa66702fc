// The PTX instructions of the portable kernels, as the PTX ISA's manual defines them.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <regex>
#include <unordered_map>

#include "base/dtype.h"
#include "kernels/host/emulator.h"

namespace tenon::emulator {

/// Of mma: sums[rows x 8] += a[rows x depth] * b[depth x 8].
struct MatrixProduct {
  int rows = 0;
  int depth = 0;
  DType a = DType::kF16;
  DType b = DType::kF16;
  bool two_four = false;
};

struct Instruction {
  struct Operand {
    int index;  ///< Of a register, or -1.
    Register literal;
  };

  std::string opcode;
  /// In the order of the text, with braces and brackets dropped.
  std::vector<Operand> operands;
  void (*run)(const Instruction&, Register*) = nullptr;
  MatrixProduct product;

  bool has(std::string_view modifier) const { return opcode.find(modifier) != std::string::npos; }
};

namespace {

/// One thread's operands of an instruction.
struct Operands {
  const Instruction& instruction;
  Register* registers;

  Register wide(int i) const {
    const auto& [index, literal] = instruction.operands[i];
    return index < 0 ? literal : registers[index];
  }
  uint32_t word(int i) const { return static_cast<uint32_t>(wide(i)); }
  float real(int i) const { return std::bit_cast<float>(word(i)); }
  const void* pointer(int i) const { return reinterpret_cast<const void*>(wide(i)); }
  int count() const { return static_cast<int>(instruction.operands.size()); }
  void set(int i, Register value) const { registers[instruction.operands[i].index] = value; }
  void set_real(int i, float value) const { set(i, std::bit_cast<uint32_t>(value)); }
};

template <class Narrow>
float widened(uint32_t bits) {
  Narrow value;
  value.bits = static_cast<decltype(value.bits)>(bits);
  return static_cast<float>(value);
}

float flushed(float value) { return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value; }

/// The first source goes in the upper half.
template <class Narrow>
void narrow_two(Operands o) {
  o.set(0, Register{Narrow(o.real(1)).bits} << 8 * sizeof(Narrow) | Narrow(o.real(2)).bits);
}

template <int kLeast>
void pack_bytes(Operands o) {
  const auto byte = [&](int i) { return std::clamp(static_cast<int>(o.word(i)), kLeast, kLeast + 255) & 0xFFU; };
  o.set(0, o.word(3) << 16 | byte(1) << 8 | byte(2));
}

template <class T>
void greatest_halves(Operands o) {
  const auto half = [&](int shift) { return uint16_t(std::max(T(o.word(1) >> shift), T(o.word(2) >> shift))); };
  o.set(0, uint32_t{half(16)} << 16 | half(0));
}

template <bool kGreatest>
void extreme_or_nan(Operands o) {
  const float a = o.real(1), b = o.real(2);
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  o.set_real(0, std::isnan(a) || std::isnan(b) ? NAN : a_is_less == kGreatest ? b : a);
}

template <class Compare>
void extreme_halves_or_nan(Operands o) {
  const auto half = [&](int shift) {
    const uint32_t a = o.word(1) >> shift & 0xFFFF, b = o.word(2) >> shift & 0xFFFF;
    return std::isnan(widened<Half>(a)) || Compare()(widened<Half>(a), widened<Half>(b)) ? a : b;
  };
  o.set(0, half(16) << 16 | half(0));
}

template <class Combine>
void combine_halves(Operands o) {
  const auto half = [&](int shift) {
    const double a = widened<Half>(o.word(1) >> shift & 0xFFFF), b = widened<Half>(o.word(2) >> shift & 0xFFFF);
    return uint32_t{Half(static_cast<float>(Combine()(a, b))).bits};
  };
  o.set(0, half(16) << 16 | half(0));
}

void multiply_add_halves(Operands o) {
  const auto half = [&](int shift) {
    const auto operand = [&](int i) -> double { return widened<Half>(o.word(i) >> shift & 0xFFFF); };
    return uint32_t{Half(static_cast<float>(operand(1) * operand(2) + operand(3))).bits};
  };
  o.set(0, half(16) << 16 | half(0));
}

/// The last operand is a table of the results for the eight ways that three bits can be.
void three_way_logic(Operands o) {
  uint32_t result = 0;
  for (int way = 0; way < 8; ++way) {
    const auto as_in_way = [&](int operand) {
      return (way >> (3 - operand) & 1) != 0 ? o.word(operand) : ~o.word(operand);
    };
    if ((o.word(4) >> way & 1) != 0) result |= as_in_way(1) & as_in_way(2) & as_in_way(3);
  }
  o.set(0, result);
}

void round_to_integer(Operands o) {
  const double nearest = std::isnan(o.real(1)) ? 0 : std::rint(o.real(1));
  o.set(0, static_cast<uint32_t>(static_cast<int32_t>(std::clamp<double>(nearest, INT32_MIN, INT32_MAX))));
}

void permute(Operands o) {
  const Register bytes = Register{o.word(2)} << 32 | o.word(1);
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t selector = o.word(3) >> 4 * i, byte = bytes >> 8 * (selector & 7) & 0xFF;
    picked |= ((selector & 8) == 0 ? byte : byte / 0x80 * 0xFF) << 8 * i;
  }
  o.set(0, picked);
}

template <int kShift>
void two_way_dot(Operands o) {
  const uint32_t halves = o.word(1), bytes = o.word(2) >> kShift;
  o.set(0, (halves & 0xFFFF) * (bytes & 0xFF) + (halves >> 16) * (bytes >> 8 & 0xFF) + o.word(3));
}

void load_words(Operands o, const void* from) {
  for (int i = 0; i + 1 < o.count(); ++i) o.set(i, static_cast<const uint32_t*>(from)[i]);
}

void load_global(Operands o) {
  const int words = o.count() - 1;
  if (o.wide(words) % (4 * words) != 0) fault("loads a vector that is not aligned");
  check_access(o.pointer(words), 4 * words, Access::kRead);
  load_words(o, o.pointer(words));
}

void load_shared(Operands o) { load_words(o, shared_at(o.word(o.count() - 1), 4 * (o.count() - 1), Access::kRead)); }

void store_shared(Operands o) {
  auto* const to = reinterpret_cast<uint32_t*>(shared_at(o.word(0), 4 * (o.count() - 1), Access::kWrite));
  for (int i = 1; i < o.count(); ++i) to[i - 1] = o.word(i);
}

void expect_whole_mask(const Instruction& instruction, const WarpRegisters& warp) {
  for (Register* registers : warp)
    if (const Operands o = {instruction, registers}; registers && o.word(o.count() - 1) != ~0U)
      fault(format("gives {} a mask of some lanes, which is not emulated", instruction.opcode));
}

void expect_all_lanes(const Instruction& instruction, const WarpRegisters& warp) {
  if (std::ranges::count(warp, nullptr) > 0) fault(format("runs {} after some lanes have ended", instruction.opcode));
}

void synchronize_warp(const Instruction& instruction, const WarpRegisters& warp) {
  expect_whole_mask(instruction, warp);
  order_warp();
}

void ballot(const Instruction& instruction, const WarpRegisters& warp) {
  expect_whole_mask(instruction, warp);
  uint32_t votes = 0;
  for (int lane = 0; lane < kLanes; ++lane)
    if (warp[lane]) votes |= Operands{instruction, warp[lane]}.word(1) << lane;
  for (Register* registers : warp)
    if (registers) Operands{instruction, registers}.set(0, votes);
}

void shuffle(const Instruction& instruction, const WarpRegisters& warp) {
  expect_whole_mask(instruction, warp);
  const bool named = instruction.has(".idx"), crossed = instruction.has(".bfly"), up = instruction.has(".up");
  for (int lane = 0; lane < kLanes; ++lane) {
    if (!warp[lane]) continue;
    const Operands o = {instruction, warp[lane]};
    const int given = static_cast<int>(o.word(2) % kLanes);
    int source = named ? given : crossed ? lane ^ given : up ? lane - given : lane + given;
    if (source < 0 || source >= kLanes) source = lane;
    o.set(0, warp[source] ? Operands{instruction, warp[source]}.wide(1) : ~Register{0});
  }
}

/// Lane 8 * i + r names row r of matrix i. Lane l gets elements 2 * (l % 4) and the next of row l / 4, or with .trans
/// of that column.
void load_matrices(const Instruction& instruction, const WarpRegisters& warp) {
  expect_all_lanes(instruction, warp);
  const int matrices = static_cast<int>(instruction.operands.size()) - 1;
  const bool transposed = instruction.has(".trans");
  uint16_t rows[kLanes][8];
  for (int lane = 0; lane < 8 * matrices; ++lane)
    std::memcpy(rows[lane], shared_for_warp(Operands{instruction, warp[lane]}.word(matrices), 16), 16);
  for (int lane = 0; lane < kLanes; ++lane)
    for (int i = 0; i < matrices; ++i) {
      const auto element = [&](int j) { return transposed ? rows[8 * i + j][lane / 4] : rows[8 * i + lane / 4][j]; };
      Operands{instruction, warp[lane]}.set(i, uint32_t{element(lane % 4 * 2 + 1)} << 16 | element(lane % 4 * 2));
    }
}

/// The tensor cores ignore the last 13 bits of a tf32.
void unpack(DType dtype, uint32_t word, float* to) {
  if (dtype == DType::kF32) to[0] = std::bit_cast<float>(word & ~0x1FFFU);
  for (int i = 0; i < 2; ++i) {
    if (dtype == DType::kF16) to[i] = widened<Half>(word >> 16 * i);
    if (dtype == DType::kBF16) to[i] = widened<BFloat16>(word >> 16 * i);
  }
  for (int i = 0; i < 4; ++i) {
    if (dtype == DType::kI8) to[i] = static_cast<int8_t>(word >> 8 * i);
    if (dtype == DType::kU8) to[i] = static_cast<uint8_t>(word >> 8 * i);
    if (dtype == DType::kF8E4M3) to[i] = widened<Float8>(word >> 8 * i);
  }
}

/// Where in the depth the stored element `k` of a 2:4 row belongs. Each four places have four bits, in the words of
/// the four lanes that hold the row. With 16-bit elements the selector picks two lanes, each with 16 places of the
/// upper row and then of the lower; with bytes the lanes are the upper row's first 32 places, the lower's, and so on.
int two_four_place(const Instruction& instruction, const WarpRegisters& warp, int row, int k) {
  const int last = static_cast<int>(instruction.operands.size()) - 1, four = k / 2;
  const uint32_t selector = Operands{instruction, warp[0]}.word(last);
  const bool of_bytes = instruction.product.depth == 64;
  if (selector > (of_bytes ? 0U : 1U)) fault("gives mma.sp a selector that its shape does not have");
  const uint32_t lane = row % 8 * 4 + (of_bytes ? four / 8 * 2 + row / 8 : 2 * selector + four / 4);
  const int shift = 4 * (of_bytes ? four % 8 : row / 8 * 4 + four % 4);
  const uint32_t bits = Operands{instruction, warp[lane]}.word(last - 1) >> shift;
  if ((bits & 3) >= (bits >> 2 & 3)) fault("gives mma.sp places that are not in order");
  return static_cast<int>(4 * four + (bits >> k % 2 * 2 & 3));
}

/// In every shape, lane l holds of `a` the words l % 4, l % 4 + 4 and so on of row l / 4 and, in turns with those, of
/// the row 8 below it. Of `b` it holds the same words of column l / 4, and of the sums columns 2 * (l % 4) and the
/// next.
void multiply_matrices(const Instruction& instruction, const WarpRegisters& warp) {
  expect_all_lanes(instruction, warp);
  const auto& [rows, depth, a_type, b_type, two_four] = instruction.product;
  const int per_word = 4 / static_cast<int>(size_of(a_type)), stored = two_four ? depth / 2 : depth, halves = rows / 8;
  const int first_a = 2 * halves, first_b = first_a + halves * stored / per_word / 4;
  const int first_c = first_b + depth / per_word / 4;
  float a[16][64], b[64][8], sums[16][8] = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    const Operands o = {instruction, warp[lane]};
    for (int i = 0; i < first_b - first_a; ++i)
      unpack(a_type, o.word(first_a + i), &a[lane / 4 + i % halves * 8][(lane % 4 + i / halves * 4) * per_word]);
    for (int i = 0; i < first_c - first_b; ++i) {
      float column[4];
      unpack(b_type, o.word(first_b + i), column);
      for (int j = 0; j < per_word; ++j) b[(lane % 4 + i * 4) * per_word + j][lane / 4] = column[j];
    }
  }
  // A float holds any such sum of bytes' products exactly.
  for (int row = 0; row < rows; ++row)
    for (int k = 0; k < stored; ++k) {
      const float* const line = b[two_four ? two_four_place(instruction, warp, row, k) : k];
      for (int column = 0; column < 8; ++column) sums[row][column] += a[row][k] * line[column];
    }
  const bool is_real = is_float(a_type);
  for (int lane = 0; lane < kLanes; ++lane)
    for (int i = 0; i < first_a; ++i) {
      const Operands o = {instruction, warp[lane]};
      const float sum = sums[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
      if (is_real)
        o.set_real(i, o.real(first_c + i) + sum);
      else
        o.set(i, o.word(first_c + i) + static_cast<int32_t>(sum));
    }
}

MatrixProduct product_of(const std::string& opcode) {
  static const std::map<std::string, DType> kTypes = {{"f16", DType::kF16},  {"bf16", DType::kBF16},
                                                      {"tf32", DType::kF32}, {"s8", DType::kI8},
                                                      {"u8", DType::kU8},    {"e4m3", DType::kF8E4M3}};
  static const std::regex kForm(R"(\.m(8|16)n8k(\d+)\.row\.col\.[fs]32\.(\w+)\.(\w+)\.[fs]32$)");
  std::smatch parts;
  if (!std::regex_search(opcode, parts, kForm) || !kTypes.contains(parts[3]) || !kTypes.contains(parts[4]))
    fault(format("runs {}, a form that is not emulated", opcode));
  return {std::stoi(parts[1]), std::stoi(parts[2]), kTypes.at(parts[3]), kTypes.at(parts[4]),
          opcode.starts_with("mma.sp")};
}

template <void (*kRun)(Operands)>
void alone(const Instruction& instruction, Register* registers) {
  kRun({instruction, registers});
}

template <void (*kRun)(const Instruction&, const WarpRegisters&)>
void together(const Instruction& instruction, Register* registers) {
  join_warp(instruction, registers, kRun);
}

#define TENON_DOES(...)                                           \
  [](const Instruction& instruction, Register* registers) {       \
    [[maybe_unused]] const Operands o = {instruction, registers}; \
    __VA_ARGS__;                                                  \
  }

/// By a pattern of the opcode.
const std::pair<const char*, void (*)(const Instruction&, Register*)> kInstructions[] = {
    {"bar.sync", TENON_DOES(join_block())},
    {"bar.warp.sync", together<synchronize_warp>},
    {"cp.async.c[ag].shared.global", TENON_DOES(begin_copy(o.word(0), o.pointer(1), o.word(2), o.word(o.count() - 1)))},
    {"cp.async.commit_group", TENON_DOES(close_copy_group())},
    {"cp.async.wait_group", TENON_DOES(wait_for_copy_groups(o.word(0)))},
    {"cvt.f32.f16", TENON_DOES(o.set_real(0, widened<Half>(o.word(1))))},
    {"cvt.pack.sat.s8.s32.b32", alone<pack_bytes<-128>>},
    {"cvt.pack.sat.u8.s32.b32", alone<pack_bytes<0>>},
    {"cvt.rn.bf16x2.f32", alone<narrow_two<BFloat16>>},
    {"cvt.rn.f16.f32", TENON_DOES(o.set(0, Half(o.real(1)).bits))},
    {"cvt.rn.f16x2.e4m3x2", TENON_DOES(o.set(0, Register{Half(widened<Float8>(o.word(1) >> 8)).bits} << 16 |
                                                    Half(widened<Float8>(o.word(1))).bits))},
    {"cvt.rn.f16x2.f32", alone<narrow_two<Half>>},
    {"cvt.rn.satfinite.e4m3x2.f32", alone<narrow_two<Float8>>},
    {"cvt.rna.tf32.f32", TENON_DOES(o.set(0, std::isnan(o.real(1)) ? 0x7FFFE000 : (o.word(1) + 0x1000) & ~0x1FFFU))},
    {"cvt.rni.s32.f32", alone<round_to_integer>},
    {"dp2a.hi.u32.u32", alone<two_way_dot<16>>},
    {"dp2a.lo.u32.u32", alone<two_way_dot<0>>},
    {"ex2.approx.ftz.f32", TENON_DOES(o.set_real(0, flushed(std::exp2(o.real(1)))))},
    {"griddepcontrol.launch_dependents", TENON_DOES()},
    {"griddepcontrol.wait", TENON_DOES(pass_dependencies())},
    {"ld.global.*[buf]32", alone<load_global>},
    {"ld.shared.*[buf]32", alone<load_shared>},
    {"ldmatrix.sync.aligned.m8n8.x[124](.trans)?.shared.b16", together<load_matrices>},
    {"max.NaN.f32", alone<extreme_or_nan<true>>},
    {"max.s16x2", alone<greatest_halves<int16_t>>},
    {"max.u16x2", alone<greatest_halves<uint16_t>>},
    {"fma.rn.f16x2", alone<multiply_add_halves>},
    {"lop3.b32", alone<three_way_logic>},
    {"max.NaN.f16x2", alone<extreme_halves_or_nan<std::greater<>>>},
    {"min.NaN.f16x2", alone<extreme_halves_or_nan<std::less<>>>},
    {"min.NaN.f32", alone<extreme_or_nan<false>>},
    {"mma(.sp::ordered_metadata)?.sync.aligned.*", together<multiply_matrices>},
    {"mul.rn.f16x2", alone<combine_halves<std::multiplies<>>>},
    {"nanosleep.u32", TENON_DOES(sleep())},
    {"prefetch.global.*", TENON_DOES()},
    {"prmt.b32", alone<permute>},
    {"rcp.approx.ftz.f32", TENON_DOES(o.set_real(0, flushed(1 / flushed(o.real(1)))))},
    {"shfl.sync.(idx|bfly|up|down)", together<shuffle>},
    {"st.shared.*[buf]32", alone<store_shared>},
    {"sub.rn.f16x2", alone<combine_halves<std::minus<>>>},
    {"vote.sync.ballot.b32", together<ballot>},
};
#undef TENON_DOES

Instruction decode(const std::string& text) {
  static const std::regex kWhole(R"(([\w.:]+)([-\d%,{}\[\] ]*);)"), kOperand(R"((%?)(-?\d+))");
  Instruction instruction;
  if (std::smatch parts; std::regex_match(text, parts, kWhole)) {
    instruction.opcode = parts[1];
    for (std::sregex_iterator one(parts[2].first, parts[2].second, kOperand), end; one != end; ++one) {
      const int number = std::stoi(one->str(2));
      instruction.operands.push_back({one->length(1) > 0 ? number : -1, static_cast<Register>(number)});
    }
  }
  for (const auto& [pattern, run] : kInstructions)
    if (std::regex_match(instruction.opcode, std::regex(pattern))) instruction.run = run;
  if (!instruction.run) fault(format("runs `{}`, which tests/kernels/host/instructions.cpp does not have yet", text));
  if (instruction.opcode.starts_with("mma")) instruction.product = product_of(instruction.opcode);
  return instruction;
}

}  // namespace

void execute(const char* text, Register* registers) {
  static std::map<std::string, Instruction> by_text;
  static std::unordered_map<const char*, const Instruction*> by_address;
  const Instruction*& instruction = by_address[text];
  if (!instruction) {
    if (!by_text.contains(text)) by_text.emplace(text, decode(text));
    instruction = &by_text.at(text);
  }
  instruction->run(*instruction, registers);
}

}  // namespace tenon::emulator

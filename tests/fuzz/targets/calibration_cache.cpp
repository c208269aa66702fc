// TensorRT's calibration cache, and what a quantised model's metadata says.
#include "quantize/calibration_cache.h"

#include "compiler/quantization_record.h"
#include "harness.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  find_quantization_record({{std::string(kQuantizationKey), std::string(input.text())}});
  CalibrationCache cache;
  if (!accepts([&] { cache = read_calibration_cache(as_file(input)); })) return;
  TENON_ASSERT(accepts(
      [&] { TENON_ASSERT(parse_calibration_cache(format_calibration_cache(cache), "it").scales == cache.scales); }));
}

}  // namespace tenon::fuzz

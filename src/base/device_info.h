#pragma once

#include <cstdint>
#include <string>

namespace tenon {

/// What the compiler and the choice of a plan need to know of a GPU.
struct DeviceInfo {
  std::string name;
  int capability = 0;  ///< Ten times the major number plus the minor: 86, 90, 120.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;  ///< With opting in.
  int shared_bytes_per_multiprocessor = 0;
  int64_t l2_bytes = 0;
  int64_t memory_bytes = 0;
  int driver_version = 0;              ///< As cuDriverGetVersion counts: 13000 for CUDA 13.0.
  double bytes_per_us = 0;             ///< Of its memory. Zero if the driver does not say.
  bool is_integrated = false;          ///< Its memory is the host's, as on a Jetson or a DGX Spark.
  bool reads_pageable_memory = false;  ///< Kernels can use any address of the host's.
};

}  // namespace tenon

// The command line that the examples share: PROGRAM WEIGHTS OUTPUT.onnx.
#pragma once

#include <tenon/network.h>

#include <cstdio>

inline int write_network(int argc, char** argv, void (*define)(tenon::NetworkBuilder&)) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s WEIGHTS OUTPUT.onnx\n", argv[0]);
    return 2;
  }
  try {
    tenon::NetworkBuilder net(tenon::read_weights(argv[1]));
    define(net);
    if (const size_t unused = net.unused_weights().size()) std::fprintf(stderr, "%zu weights were not used\n", unused);
    net.finish().save(argv[2]);
    return 0;
  } catch (const tenon::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

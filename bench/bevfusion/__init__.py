"""Our own BEVFusion in PyTorch, with seeded weights: the source of the ONNX files, the oracle and the peer."""

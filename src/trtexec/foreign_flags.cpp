#include "trtexec/foreign_flags.h"

namespace tenon::trtexec {

std::span<const ForeignFlags> foreign_flags() {
  static constexpr ForeignFlags kFlags[] = {
      {false, "memPoolSize workspace allocationStrategy persistentCacheRatio",
       "Tenon's kernels take no workspace, and the memory of its tensors is planned when the engine is built"},
      {false, "tacticSources preview runtimePreview maxTactics tilingOptimizationLevel l2LimitForTiling",
       "Tenon generates all its kernels itself"},
      {false, "builderOptimizationLevel avgTiming minTiming heuristic",
       "Tenon has one level of search; TENON_TUNE_SHORTLIST sets how many kernels it tries for a layer"},
      {false, "timingCacheFile errorOnTimingCacheMiss",
       "Tenon keeps its timings in its own folder (TENON_CACHE_DIR), and neither reads nor writes such a file"},
      {false, "profilingVerbosity nvtxMode", "an engine always has the details of its layers"},
      {false, "versionCompatible vc excludeLeanRuntime useRuntime leanDLLPath tempdir tempfileControls",
       "later releases of Tenon load every engine, and it holds no runtime"},
      {false, "explicitBatch", "the batch is always explicit"},
      {false, "minShapesCalib optShapesCalib maxShapesCalib calibProfile",
       "nothing is calibrated here; `tenon quantize` does that on real samples"},
      {false, "int4", "the model's own types say which weights have 4 bits"},
      {false, "directIO", "the first and last kernels work on the caller's buffers wherever they can"},
      {false, "separateProfileRun", "layers are always timed in a run of their own"},
      {false, "useCudaGraph", "every run is a CUDA graph, unless --noCudaGraph is given"},
      {false, "allowGPUFallback", "every layer runs on the GPU"},
      {false, "pluginInstanceNorm ignoreParsedPluginLibs setPluginsToSerialize",
       "Tenon has no plugin libraries: what an engine needs is compiled into it"},
      {false, "exposeDMA useManagedMemory asyncFileReader monitorMemory dumpOptimizationProfile dumpRefit",
       "it belongs to TensorRT's own workings"},
      {true, "refit stripWeights stripAllWeights weightless refitFromOnnx",
       "an engine's weights are packed for its kernels and cannot be replaced. Build again from the new model, which "
       "reuses the cached kernels"},
      {true, "allowWeightStreaming weightStreamingBudget", "all weights stay on the GPU. Leave it out"},
      {true, "safe consistency restricted buildDLAStandalone", "Tenon has no safety runtime and no DLA. Leave it out"},
      {true, "runtimePlatform",
       "an engine does not depend on the host's system, and Tenon runs on Linux. Leave it out"},
      {true, "layerDeviceTypes", "every layer runs on the GPU. Leave it out"},
      {true, "deploy model uff uffInput uffNHWC output", "Tenon reads ONNX only. Convert the model, and give --onnx"},
      {true, "markDebug saveDebugTensors markUnfusedTensorsAsDebugTensors",
       "inner tensors are not kept. `tenon edit --expose` makes outputs of them"},
      {true, "loadRefOutputs refPair atol rtol accuracyThreshold",
       "outputs are not checked here. `tenon verify` compares an engine with its model, layer by layer"},
      {true, "dumpRawBindingsToFile", "use --exportOutput, or `tenon run --outputs`"},
      {true, "getPlanVersionOnly", "`tenon inspect` shows which release built an engine"},
  };
  return kFlags;
}

}  // namespace tenon::trtexec

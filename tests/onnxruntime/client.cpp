// onnxruntime_client RUNTIME PROVIDER MODEL: prints the model's output for a row of four ones, all of it run by Tenon.
#include <dlfcn.h>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <iostream>

int main(int argc, char** argv) try {
  void* const runtime = argc == 4 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (runtime == nullptr) return 2;
  Ort::InitApi(reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(runtime, "OrtGetApiBase"))()->GetApi(ORT_API_VERSION));

  Ort::Env env;
  env.DisableTelemetryEvents();
  env.RegisterExecutionProviderLibrary("TenonExecutionProvider", argv[2]);
  {
    std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
    std::erase_if(devices, [](auto device) { return device.EpName() != std::string("TenonExecutionProvider"); });
    Ort::SessionOptions options;
    options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
    options.AppendExecutionProvider_V2(env, {devices.at(0)}, {{"precision", "fp32"}, {"cache_folder", ""}});
    Ort::Session session(env, argv[3], options);

    std::array<float, 4> ones = {1, 1, 1, 1};
    const std::array<int64_t, 2> shape = {1, 4};
    const Ort::Value x = Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                                                  ones.data(), ones.size(), shape.data(), shape.size());
    const char *input = "x", *output = "y";
    const std::vector<Ort::Value> y = session.Run(Ort::RunOptions(), &input, &x, 1, &output, 1);
    for (size_t i = 0; i < y[0].GetTensorTypeAndShapeInfo().GetElementCount(); ++i)
      std::cout << y[0].GetTensorData<float>()[i] << '\n';
  }
  env.UnregisterExecutionProviderLibrary("TenonExecutionProvider");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

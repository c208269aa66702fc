#include "runtime/executor.h"

#include <algorithm>

#include "base/sparse_status.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

class GpuExecutor final : public Executor {
 public:
  explicit GpuExecutor(Engine engine) : engine_(std::move(engine)) {}

  const Signature* find_program(std::string_view name) const override {
    const std::vector<Program>& programs = plan_of(engine_).programs;
    const auto found = std::ranges::find(programs, name, &Program::name);
    return found == programs.end() ? nullptr : &found->signature;
  }
  const Settings& settings() const override { return engine_.settings(); }
  TensorMap run_program(std::string_view name, const TensorMap& inputs) override {
    TensorMap outputs = contexts_.try_emplace(std::string(name), engine_, name).first->second.run(inputs);
    check_sparse_status(outputs);
    return outputs;
  }
  const Engine* engine() const override { return &engine_; }

 private:
  Engine engine_;
  std::map<std::string, Context> contexts_;
};

}  // namespace

std::unique_ptr<Executor> gpu_executor(const Engine& engine) { return std::make_unique<GpuExecutor>(engine); }

}  // namespace tenon

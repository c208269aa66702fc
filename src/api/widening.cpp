#include "api/widening.h"

#include <atomic>
#include <mutex>

#include "compiler/check/overflow.h"
#include "perception/classify.h"
#include "perception/detection/side_inputs.h"
#include "perception/whole_image.h"
#include "pipeline/preprocessing.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

class WideningExecutor final : public Executor {
 public:
  WideningExecutor(std::shared_ptr<Executor> first, BuildJob job, EngineOptions options)
      : job_(std::move(job)), options_(std::move(options)), builds_{std::move(first)}, newest_(builds_[0].get()) {
    // It may point into its caller.
    job_.request.add_stages = nullptr;
  }

  const Signature* find_program(std::string_view name) const override { return newest_.load()->find_program(name); }
  const Settings& settings() const override { return newest_.load()->settings(); }
  const Engine* engine() const override { return newest_.load()->engine(); }

  TensorMap run_program(std::string_view name, const TensorMap& inputs) override {
    while (true) {
      Executor& executor = *newest_;
      try {
        return executor.run_program(name, inputs);
      } catch (const Overflow& overflow) {
        if (name != kNetworkProgram || !widen(*executor.engine(), overflow, inputs)) throw;
      }
    }
  }

  bool widen(const Engine& failed, const Overflow& overflow, const TensorMap& inputs) override {
    const std::scoped_lock lock(building_);
    if (&failed != engine()) return true;
    BuildRequest request = job_.request;
    request.options.widened = saved_build_options(settings(), job_.file.name()).widened;
    const std::optional<OverflowCure> cure = cure_overflow(job_, request.options, overflow, inputs);
    if (!cure) return false;
    announce_rebuild(job_, cure->why);
    request.options = cure->options;
    request.environment.device = failed.device();
    // The first build has said all else.
    request.environment.notice = nullptr;
    request.environment.progress = nullptr;
    request.add_stages = [&](Graphs& graphs) { add_stages_of(settings(), graphs); };
    EngineContents contents = build_engine(job_.file, request);
    check_scratch(contents.plans.front().programs.front().arena_bytes, options_);
    builds_.push_back(
        gpu_executor(engine_from_plan(std::move(contents.plans.front()), failed.device(), {}, contents.settings)));
    newest_ = builds_.back().get();
    return true;
  }

 private:
  BuildJob job_;
  const EngineOptions options_;
  std::mutex building_;
  std::vector<std::shared_ptr<Executor>> builds_;  ///< All are kept, since callers point into them.
  std::atomic<Executor*> newest_;
};

}  // namespace

void add_stages_of(const Settings& settings, Graphs& graphs) {
  graphs.settings = settings;
  if (graphs.settings.contains(std::string(kDetectionTopic)))
    add_detector_stages(graphs, {}, {});
  else if (graphs.settings.contains(std::string(kProbabilitiesTopic)))
    add_whole_image_stage(graphs, {}, {});
  else if (graphs.settings.contains(std::string(kPreprocessingTopic)))
    add_classifier_stage(graphs, {}, {});
}

bool can_rebuild(const BuildJob& job, const EngineOptions& options) {
  return options.allow_rebuild && (job.file.model || job.file.engine->has_source());
}

std::optional<OverflowCure> cure_overflow(const BuildJob& job, BuildOptions options, const Overflow& overflow,
                                          const TensorMap& inputs) {
  Graph imported = std::move(import_graphs(job.file, {.options = options}).programs.front().graph);
  // A detector's network takes only a batch of images, whatever its model does.
  if (inputs.size() == 1 && inputs.begin()->second.rank() == 4) settle_side_inputs(imported);
  std::optional<NodeNames> widened = widened_after_overflow(imported, options, overflow.origins, inputs);
  if (!widened) return std::nullopt;
  NodeNames added = *widened;
  std::erase_if(added, [&](const std::string& name) { return options.widened.contains(name); });
  options.widened = std::move(*widened);
  return OverflowCure{std::move(options),
                      format("a run overflowed fp16 and needs {} in fp32", describe_nodes(added, imported))};
}

void announce_rebuild(const BuildJob& job, std::string_view why) {
  job.request.environment.notice(format("{}, so the model is being built again", why));
}

std::shared_ptr<Executor> with_widening(std::shared_ptr<Executor> first, const BuildJob& job,
                                        const EngineOptions& options) {
  if (first->engine() == nullptr || !can_rebuild(job, options)) return first;
  return std::make_shared<WideningExecutor>(std::move(first), job, options);
}

}  // namespace tenon

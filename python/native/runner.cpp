// A call of an engine from Python. Arrays that need converting are left to tenon._engine.
#include <algorithm>
#include <memory_resource>

#include "api/session.h"
#include "arrays.h"
#include "engine/plan.h"
#include "runtime/script.h"

namespace tenon::python {
namespace {

using Shapes = ContextPool::Shapes;
using Views = std::pmr::vector<ArrayView>;

/// Its own members are guarded by the interpreter's lock. A call keeps its own pointers to the two that others replace.
class Runner {
 public:
  explicit Runner(Session session) : session_(std::move(session)), state_(SessionAccess::state(session_)) {}

  /// The outputs as a list, or None if an input is not yet as the engine needs it. With `converted`, an input's type
  /// is trusted if its size is right, since NumPy exports bfloat16 only as uint16.
  nb::object run(const nb::tuple& arrays, bool converted) {
    const std::vector<Port>& ports = state_.signature.inputs;
    if (arrays.size() != ports.size()) return nb::none();
    const std::shared_ptr<const Caller> caller = caller_of(arrays);
    if (!caller) return nb::none();

    std::array<std::byte, 4096> stack;
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
    Views views(&memory);
    views.reserve(ports.size());
    for (size_t i = 0; i < ports.size(); ++i) {
      std::optional<ArrayView> view = caller->library.view(arrays[i]);
      if (!view || !is_usable(*view, ports[i].dtype, converted)) return nb::none();
      if (i > 0 && view->on_host != views.front().on_host) return nb::none();
      views.push_back(std::move(*view));
    }
    if (views.empty() || views.front().on_host) return run_from_host(caller->library, views);
    return enqueue(*caller, arrays[0], views, memory);
  }

 private:
  struct Caller {
    ArrayLibrary library;
    std::vector<nb::object> output_types;
  };
  struct Sizes {
    Shapes inputs;
    Shapes outputs;  ///< The most, where they depend on the data.
  };

  std::shared_ptr<const Caller> caller_of(const nb::tuple& arrays) {
    const nb::object type =
        arrays.size() > 0 ? nb::borrow(arrays[0].type()) : nb::module_::import_("numpy").attr("ndarray");
    if (caller_ && caller_->library.type().is(type)) return caller_;
    std::optional<ArrayLibrary> library = ArrayLibrary::of(type);
    if (!library) return nullptr;
    auto caller = std::make_shared<Caller>(Caller{std::move(*library)});
    for (const Port& port : state_.signature.outputs) caller->output_types.push_back(caller->library.dtype(port.dtype));
    return caller_ = caller;
  }

  bool is_usable(const ArrayView& view, DType dtype, bool converted) const {
    if (!view.is_dense || !view.dtype) return false;
    if (converted ? size_of(*view.dtype) != size_of(dtype) : view.dtype != dtype) return false;
    const auto address = reinterpret_cast<uintptr_t>(view.data);
    if (address == 0 && std::ranges::count(view.shape, 0) == 0) return false;
    if (view.on_host) return address % size_of(dtype) == 0;
    return state_.engine && view.gpu == state_.engine->device() && address % kPortAlignment == 0;
  }

  std::shared_ptr<const Sizes> sizes_of(const Views& views) {
    if (sizes_ && std::ranges::equal(sizes_->inputs, views, std::ranges::equal, {}, &ArrayView::shape)) return sizes_;
    Shapes inputs;
    for (const ArrayView& view : views) inputs.emplace_back(view.shape.begin(), view.shape.end());
    Shapes outputs = output_bounds(state_.signature, bind_symbols(state_.signature, inputs));
    return sizes_ = std::make_shared<const Sizes>(Sizes{std::move(inputs), std::move(outputs)});
  }

  nb::object run_from_host(const ArrayLibrary& library, const Views& views) const {
    TensorMap tensors;
    for (size_t i = 0; i < views.size(); ++i) {
      const Port& port = state_.signature.inputs[i];
      const std::shared_ptr<std::byte> borrowed(static_cast<std::byte*>(views[i].data), [](std::byte*) {});
      tensors[port.name] = Tensor(port.dtype, {views[i].shape.begin(), views[i].shape.end()}, borrowed);
    }
    {
      const WithoutGil unlocked;
      tensors = session_.run(tensors);
    }
    nb::list results;
    for (const Port& port : state_.signature.outputs) results.append(library.adopt(tensors.at(port.name)));
    return results;
  }

  /// On the library's current stream, into arrays of its own allocator, so that the run is ordered as one of its
  /// own operations is.
  nb::object enqueue(const Caller& caller, nb::handle like, const Views& views, std::pmr::memory_resource& memory) {
    const std::shared_ptr<const Sizes> sizes = sizes_of(views);
    std::pmr::vector<const void*> inputs(&memory);
    std::pmr::vector<void*> outputs(&memory);
    for (const ArrayView& view : views) inputs.push_back(view.data);
    nb::list results;
    for (size_t i = 0; i < sizes->outputs.size(); ++i) {
      const nb::object result = caller.library.empty(like, sizes->outputs[i], caller.output_types[i]);
      const std::optional<ArrayView> view = caller.library.view(result);
      if (!view || view->gpu != views.front().gpu || !view->is_dense) {
        fail(ErrorCode::kUnsupported, "the inputs' library gave no GPU array of {} for the output {}",
             name_of(state_.signature.outputs[i].dtype), quote(state_.signature.outputs[i].name));
      }
      outputs.push_back(view->data);
      results.append(result);
    }
    StreamHandle stream = caller.library.stream(state_.engine->device());
    std::optional<Shapes> smaller;
    {
      const WithoutGil unlocked;
      smaller = state_.contexts->enqueue(sizes->inputs, inputs, outputs, stream);
    }
    if (!smaller) return results;
    const nb::object trim = nb::module_::import_("tenon._arrays").attr("trimmed");
    for (size_t i = 0; i < smaller->size(); ++i) results[i] = trim(results[i], to_tuple((*smaller)[i]));
    return results;
  }

  const Session session_;
  const Session::State& state_;
  std::shared_ptr<const Caller> caller_;  ///< The last call's.
  std::shared_ptr<const Sizes> sizes_;    ///< Likewise.
};

}  // namespace

void bind_runner(nb::module_& module) {
  nb::class_<Runner>(module, "Runner").def(nb::init<Session>()).def("run", &Runner::run);
}

}  // namespace tenon::python

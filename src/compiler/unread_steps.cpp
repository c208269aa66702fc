#include "compiler/unread_steps.h"

#include <algorithm>

namespace tenon {
namespace {

std::vector<Address> addresses_given_to(const Launch& launch) {
  std::vector<Address> addresses;
  for (const Argument& argument : launch.step.arguments) {
    if (const auto* address = std::get_if<Address>(&argument)) addresses.push_back(*address);
    if (const auto* recipe = std::get_if<TensorMapRecipe>(&argument)) addresses.push_back(recipe->base);
  }
  return addresses;
}

/// So that memory is planned without them.
void forget_inputs(Group& group, const std::vector<bool>& is_gone) {
  for (Task& task : group.tasks)
    for (std::vector<View>* views : {&task.inputs, &task.sides})
      for (View& view : *views)
        if (!view.constant && is_gone[view.buffer]) view = view_of_constant(Tensor(view.dtype, {0}));
}

/// Adds the launches that stay to `kept`.
void drop_from(Schedule& schedule, std::span<Launch> launches, std::vector<Launch>& kept) {
  std::vector<bool> is_read, is_gone(schedule.buffers.size()), stays(launches.size());
  is_read.reserve(schedule.buffers.size());
  for (const Buffer& buffer : schedule.buffers) is_read.push_back(buffer.space != Address::Space::kArena);
  for (size_t i = launches.size(); i-- > 0;) {
    const std::vector<Address> addresses = addresses_given_to(launches[i]);
    const std::vector<const View*> outputs = schedule.groups[i].outputs();
    // A step that can fail the run has an effect of its own.
    stays[i] = std::ranges::count(addresses, Address::Space::kFaults, &Address::space) > 0 ||
               std::ranges::any_of(outputs, [&](const View* view) -> bool { return is_read[view->buffer]; });
    for (const View* view : outputs) is_gone[view->buffer] = !stays[i];
    for (const Address& address : addresses)
      if (stays[i] && address.space == Address::Space::kArena) is_read[address.port] = true;
  }
  std::vector<Group> groups;
  for (size_t i = 0; i < launches.size(); ++i) {
    if (!stays[i]) continue;
    forget_inputs(groups.emplace_back(std::move(schedule.groups[i])), is_gone);
    kept.push_back(std::move(launches[i]));
  }
  schedule.groups = std::move(groups);
}

}  // namespace

std::vector<Launch> drop_unread_steps(std::span<Schedule* const> schedules, std::vector<Launch> launches) {
  std::vector<Launch> kept;
  std::span<Launch> rest = launches;
  for (Schedule* schedule : schedules) {
    const size_t count = schedule->groups.size();
    drop_from(*schedule, rest.first(count), kept);
    rest = rest.subspan(count);
  }
  return kept;
}

}  // namespace tenon

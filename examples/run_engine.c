/* Loads an engine, lists its ports, and runs it once on zeros. It needs only the runtime library, so it also builds for
 * Windows: run_engine model.engine */
#include <stdio.h>
#include <stdlib.h>
#include <tenon/c_api.h>

/* Zeroed buffers for the ports at their largest shapes, or null if there is not enough memory. */
static void** buffers_for(const char* role, const tenon_port* ports, size_t count) {
  void** buffers = calloc(count + 1, sizeof *buffers);
  for (size_t i = 0; buffers != NULL && i < count; ++i) {
    size_t elements = 1;
    printf("%s %s, up to [", role, ports[i].name);
    for (size_t axis = 0; axis < ports[i].max_shape.rank; ++axis) {
      printf(axis == 0 ? "%lld" : ", %lld", (long long)ports[i].max_shape.sizes[axis]);
      elements *= (size_t)ports[i].max_shape.sizes[axis];
    }
    puts("]");
    buffers[i] = calloc(elements + 1, ports[i].element_bytes);
    if (buffers[i] == NULL) return NULL;
  }
  return buffers;
}

static int fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  return 1;
}

int main(int count, char** words) {
  if (count != 2) return fail("usage: run_engine ENGINE");
  tenon_engine* engine = NULL;
  tenon_context* context = NULL;
  if (tenon_engine_load(words[1], 0, &engine) || tenon_context_create(engine, NULL, &context))
    return fail(tenon_last_error());

  const tenon_program* network = tenon_engine_program(engine, 0);
  void** inputs = buffers_for("input", network->inputs, network->input_count);
  void** outputs = buffers_for("output", network->outputs, network->output_count);
  if (inputs == NULL || outputs == NULL) return fail("not enough memory");
  if (tenon_context_run(context, (const void* const*)inputs, network->input_count, outputs, network->output_count))
    return fail(tenon_last_error());
  printf("Tenon %s ran it.\n", tenon_version());

  tenon_context_destroy(context);
  tenon_engine_destroy(engine);
  return 0;
}

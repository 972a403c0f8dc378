// What only a C caller can get wrong: null pointers, sizes, and numbers that are no enum's.
#include <gpu_sync.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels_image.h"

static void expect(int line, bool holds) {
  if (holds) return;
  fprintf(stderr, "line %d failed. The last message is: %s\n", line, gpu_sync_last_message());
  exit(1);
}

#define CHECK(condition) expect(__LINE__, condition)
#define OK(call) CHECK((call) == GPU_SYNC_STATUS_OK)
#define FAILS(call, status, text) \
  CHECK((call) == GPU_SYNC_STATUS_##status && strstr(gpu_sync_last_message(), text))
#define REFUSED(call, text) FAILS(call, INVALID_ARGUMENT, text)

static const gpu_sync_element kInt = {GPU_SYNC_CLASS_SIGNED, sizeof(int)};
static gpu_sync_device* device;
static gpu_sync_stream* stream;
static gpu_sync_module* module;
static gpu_sync_kernel* kernel;

static void count_release(void* count) { ++*(int*)count; }

static void null_pointers_are_named(void) {
  gpu_sync_stream* untouched = stream;
  gpu_sync_kernel* found;
  gpu_sync_plan* plan;
  REFUSED(gpu_sync_stream_create(NULL, 0, &untouched), "`device` is null");
  CHECK(untouched == stream);
  REFUSED(gpu_sync_stream_create(device, 0, NULL), "`result` is null");
  REFUSED(gpu_sync_kernel_find(module, NULL, NULL, &found), "`name` is null");
  REFUSED(gpu_sync_kernel_find(module, "\xff", NULL, &found), "`name` is not UTF-8");
  REFUSED(gpu_sync_plan_create(kernel, stream, NULL, &plan), "`gpu_sync_config` is null");
  REFUSED(gpu_sync_launch(&(gpu_sync_call){0}, NULL, NULL), "`plan` is null");
  REFUSED(gpu_sync_partitions_create(device, NULL, 0, NULL), "`results` is null");
  CHECK(gpu_sync_last_report(NULL) == GPU_SYNC_STATUS_INVALID_ARGUMENT);
  CHECK(strstr(gpu_sync_last_message(), "`results`"));
  gpu_sync_plan_destroy(NULL);
}

static void a_failed_call_still_releases_its_owner(void) {
  int releases = 0;
  const gpu_sync_owner owner = {&releases, count_release};
  gpu_sync_stream* borrowed;
  REFUSED(gpu_sync_stream_borrow(NULL, NULL, owner, &borrowed), "`device`");
  REFUSED(gpu_sync_stream_borrow(device, NULL, owner, NULL), "`result`");
  REFUSED(gpu_sync_stream_host_step(stream, NULL, owner, GPU_SYNC_DEADLINE(0), NULL), "`step`");
  CHECK(releases == 3);

  OK(gpu_sync_stream_borrow(device, NULL, owner, &borrowed));
  OK(gpu_sync_device_reclaim(device));
  CHECK(releases == 3);
  gpu_sync_stream_destroy(borrowed);
  OK(gpu_sync_device_reclaim(device));
  CHECK(releases == 4);
}

static void structs_can_grow(void) {
  struct {
    gpu_sync_config config;
    uint64_t later_field;
  } grown = {{.size = 0, .blocks = {1}, .threads = {1}}, 0};
  struct {
    gpu_sync_plan_info info;
    uint64_t later_field;
  } result = {{.size = sizeof(result)}, 7};
  gpu_sync_plan* plan;
  REFUSED(gpu_sync_plan_create(kernel, stream, &grown.config, &plan), "sizeof(gpu_sync_config)");
  grown.config.size = SIZE_MAX;
  REFUSED(gpu_sync_plan_create(kernel, stream, &grown.config, &plan), "sizeof(gpu_sync_config)");
  grown.config.size = sizeof(grown);
  OK(gpu_sync_plan_create(kernel, stream, &grown.config, &plan));
  grown.later_field = 1;
  REFUSED(gpu_sync_plan_create(kernel, stream, &grown.config, &plan), "this version");

  OK(gpu_sync_plan_describe(plan, &result.info));
  CHECK(result.info.size == sizeof(result) && result.info.threads[2] == 1 &&
        result.later_field == 0);
  result.info.size = 8;
  REFUSED(gpu_sync_plan_describe(plan, &result.info), "sizeof(gpu_sync_plan_info)");
  gpu_sync_plan_destroy(plan);
}

static void bad_numbers_are_named(void) {
  const gpu_sync_config valid = {.size = sizeof(valid), .blocks = {1}, .threads = {1}};
  gpu_sync_config config = valid;
  gpu_sync_plan* plan;
  gpu_sync_resource* resource;
  config.grid = 99;
  REFUSED(gpu_sync_plan_create(kernel, stream, &config, &plan), "99 is no `gpu_sync_grid`");
  config = valid;
  config.deadline.seconds = NAN;
  REFUSED(gpu_sync_plan_create(kernel, stream, &config, &plan), "NaN seconds");
  config = valid;
  config.blocks[0] = UINT64_MAX;
  REFUSED(gpu_sync_plan_create(kernel, stream, &config, &plan), "blocks wide");
  config = valid;
  config.threads[0] = 0;
  FAILS(gpu_sync_plan_create(kernel, stream, &config, &plan), INVALID_PLAN, "`multiply`");
  REFUSED(gpu_sync_buffer_create(stream, (gpu_sync_element){9, 4}, 1, &resource), "gpu_sync_class");
  FAILS(gpu_sync_buffer_create(stream, kInt, SIZE_MAX, &resource), OUT_OF_MEMORY, "device");
  REFUSED(gpu_sync_word_create(stream, 9, kInt, 0, &resource), "gpu_sync_word_kind");
}

static void an_image_that_is_cut_short_is_refused(void) {
  gpu_sync_image image = kernels_image;
  gpu_sync_module* loaded;
  for (image.bytes = 8; image.bytes < kernels_image.bytes; image.bytes *= 2) {
    FAILS(gpu_sync_module_load(device, &image, &loaded), INVALID_IMAGE, "cut short");
  }
}

const gpu_sync_image* other_image(void);

static void each_target_has_its_own_image(void) {
  CHECK(other_image()->data != kernels_image.data);
}

static void a_launch_checks_its_arguments(void) {
  const gpu_sync_config config = {.size = sizeof(config), .blocks = {1}, .threads = {2}};
  int values[] = {1, -2};
  uint64_t word;
  gpu_sync_plan* plan;
  gpu_sync_resource* x;
  OK(gpu_sync_plan_create(kernel, stream, &config, &plan));
  OK(gpu_sync_buffer_create(stream, kInt, 2, &x));
  OK(gpu_sync_buffer_write(stream, x, 0, values, sizeof(values)));
  REFUSED(gpu_sync_buffer_write(stream, x, SIZE_MAX, values, 4), "not within");
  REFUSED(gpu_sync_buffer_read(stream, x, 0, NULL, 4), "`target` is null");
  REFUSED(gpu_sync_word_load(x, &word), "not a shared word");

  gpu_sync_argument argument = {.kind = GPU_SYNC_ARGUMENT_KIND_RESOURCE};
  const gpu_sync_call call = {plan, &argument, 1};
  REFUSED(gpu_sync_launch(&call, NULL, NULL), "`argument 1` is null");
  FAILS(gpu_sync_launch(&(gpu_sync_call){plan, NULL, 0}, NULL, NULL), WRONG_ARGUMENTS, "takes 1");
  REFUSED(gpu_sync_launch(&(gpu_sync_call){plan, NULL, 1}, NULL, NULL), "`arguments` is null");
  argument.kind = 77;
  REFUSED(gpu_sync_launch(&call, NULL, NULL), "gpu_sync_argument_kind");

  argument = (gpu_sync_argument){.kind = GPU_SYNC_ARGUMENT_KIND_RESOURCE, .data = x};
  OK(gpu_sync_launch(&call, NULL, NULL));
  gpu_sync_plan_destroy(plan);
  OK(gpu_sync_buffer_read(stream, x, 0, values, sizeof(values)));
  CHECK(values[0] == 3 && values[1] == -6);
  gpu_sync_resource_destroy(x);
}

int main(void) {
  CHECK(strcmp(gpu_sync_last_message(), "") == 0);
  OK(gpu_sync_device_open_or_simulate(&device));
  OK(gpu_sync_stream_create(device, 0, &stream));
  OK(gpu_sync_module_load(device, &kernels_image, &module));
  OK(gpu_sync_kernel_find(module, "multiply", NULL, &kernel));

  null_pointers_are_named();
  a_failed_call_still_releases_its_owner();
  structs_can_grow();
  bad_numbers_are_named();
  an_image_that_is_cut_short_is_refused();
  each_target_has_its_own_image();
  a_launch_checks_its_arguments();

  gpu_sync_device_destroy(device);
  gpu_sync_module_destroy(module);
  gpu_sync_stream_destroy(stream);
  gpu_sync_kernel_destroy(kernel);
  return 0;
}

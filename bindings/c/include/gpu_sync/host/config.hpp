// The shape and the attributes of a launch.
#pragma once

#include "resource.hpp"

namespace gpu_sync::host {

// One, two or three extents. A `dim3` converts to it.
struct Shape {
  Shape(uint32_t x_extent, uint32_t y_extent = 1, uint32_t z_extent = 1)
      : x(x_extent), y(y_extent), z(z_extent) {}
  template <class Dim3, class = decltype(Dim3::z)>
  Shape(const Dim3& extents) : Shape(extents.x, extents.y, extents.z) {}

  uint32_t x, y, z;
};

// The most of the device that a job may use.
struct Footprint : gpu_sync_footprint {
  static Footprint all() { return {{GPU_SYNC_FOOTPRINT_UNIT_ALL, 0}}; }
  static Footprint blocks(uint32_t most) { return {{GPU_SYNC_FOOTPRINT_UNIT_BLOCKS, most}}; }
  static Footprint sms(uint32_t most) { return {{GPU_SYNC_FOOTPRINT_UNIT_SMS, most}}; }
};

// Start from one of the grids, and add attributes. `gpu_sync_config` describes each.
class Config {
 public:
  // Ordinary grids, whose blocks must not wait for each other.
  static Config blocks(Shape blocks, Shape threads) {
    return {GPU_SYNC_GRID_BLOCKS, blocks, threads};
  }
  static Config covering(size_t elements, Shape threads) {
    return Config(GPU_SYNC_GRID_COVERING, 1, threads).with_count(elements);
  }

  // Cooperative grids, whose blocks are all resident together. A service takes one of these too.
  static Config cooperative(Shape blocks, Shape threads) {
    return {GPU_SYNC_GRID_COOPERATIVE, blocks, threads};
  }
  static Config largest(Shape threads) { return {GPU_SYNC_GRID_LARGEST, 1, threads}; }
  static Config one_block_per_sm(Shape threads) { return {GPU_SYNC_GRID_ONE_PER_SM, 0, threads}; }
  static Config one_block_on_each_of(uint32_t sms, Shape threads) {
    // In C, 0 means every SM. An empty grid is refused.
    return {sms == 0 ? GPU_SYNC_GRID_COOPERATIVE : GPU_SYNC_GRID_ONE_PER_SM, sms, threads};
  }

  // A job's items.
  static Config items(uint64_t count, Shape threads) {
    return Config(GPU_SYNC_GRID_ITEMS, 1, threads).with_count(count);
  }
  static Config item_grid(Shape items, Shape threads) {
    return {GPU_SYNC_GRID_ITEMS, items, threads};
  }

  Config deadline(Deadline deadline) const { return with(&gpu_sync_config::deadline, deadline); }
  Config shared_memory(size_t bytes) const { return with(&gpu_sync_config::shared_memory, bytes); }
  Config bound_waits(bool are_bounded) const {
    return with(&gpu_sync_config::spin_loops,
                are_bounded ? GPU_SYNC_SPIN_LOOPS_BOUNDED : GPU_SYNC_SPIN_LOOPS_UNBOUNDED);
  }
  Config carve_out(uint8_t percent) const {
    return with(&gpu_sync_config::carve_out, percent).with(&gpu_sync_config::has_carve_out, true);
  }
  Config priority(uint32_t levels) const {
    return with(&gpu_sync_config::priority, levels).with(&gpu_sync_config::has_priority, true);
  }
  Config cluster(Shape blocks,
                 gpu_sync_cluster_policy policy = GPU_SYNC_CLUSTER_POLICY_DEFAULT) const {
    Config config = with(&gpu_sync_config::cluster_policy, policy);
    set(config.raw_.cluster, blocks);
    return config;
  }
  Config remote_sync_domain() const { return with(&gpu_sync_config::has_remote_sync_domain, true); }
  // The buffer must last until the kernel has been planned.
  Config access_window(const Resource& buffer, gpu_sync_caching caching, float fraction = 1) const {
    // To C, null is no window. This throws for a buffer that has been moved from.
    detail::result_of<void*>(gpu_sync_buffer_data, buffer.get());
    return with(&gpu_sync_config::window, buffer.get())
        .with(&gpu_sync_config::window_caching, caching)
        .with(&gpu_sync_config::window_fraction, fraction);
  }
  Config pending_launches(uint32_t most) const {
    return with(&gpu_sync_config::pending_launches, most);
  }
  Config footprint(Footprint footprint) const {
    return with(&gpu_sync_config::footprint, footprint);
  }
  Config idle_time(Seconds time) const {
    return with(&gpu_sync_config::idle_time, Deadline(time).seconds);
  }
  Config longest_residency(Seconds time) const {
    return with(&gpu_sync_config::longest_residency, Deadline(time).seconds);
  }

  // Reports name `site`, unless a deadline has been given.
  gpu_sync_config raw(Deadline site = {}) const {
    return raw_.deadline.file ? raw_ : deadline(site).raw_;
  }

 private:
  Config(gpu_sync_grid grid, Shape blocks, Shape threads) {
    raw_.grid = grid;
    set(raw_.blocks, blocks);
    set(raw_.threads, threads);
  }

  // In C, a later extent of 0 counts as 1. So an empty shape gets a first one of 0, and is refused.
  template <class T>
  static void set(T (&extents)[3], Shape shape) {
    extents[0] = shape.y == 0 || shape.z == 0 ? 0 : shape.x;
    extents[1] = shape.y;
    extents[2] = shape.z;
  }

  template <class Field, class Value>
  Config with(Field gpu_sync_config::* field, Value value) const {
    Config config = *this;
    config.raw_.*field = value;
    return config;
  }

  Config with_count(uint64_t count) const {
    Config config = *this;
    config.raw_.blocks[0] = count;
    return config;
  }

  gpu_sync_config raw_ = detail::sized<gpu_sync_config>();
};

}  // namespace gpu_sync::host

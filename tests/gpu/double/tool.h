// How the double of CUPTI hooks into the fake driver.
#pragma once

#include <cstdint>

#include "program.h"

#pragma GCC visibility push(default)
#include <cupti_activity.h>
#pragma GCC visibility pop

// What the driver's opaque handles point to.
struct CUctx_st {
  std::uint32_t device;
};
struct CUgraphNode_st {
  std::uint64_t id;
};

struct Tool {
  std::uint64_t (*now)();
  void (*resource)(CUpti_CallbackId id, const CUpti_ResourceData& data);
  void (*call)(const FakeCall& call);
  void (*work)(const FakeWork& work);
  void (*finish)();
};

// Returns false in a child that was forked after cuInit, where the driver is unusable.
extern "C" __attribute__((visibility("default"))) bool fake_attach(const Tool* tool);

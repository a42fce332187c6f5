// A Label turns the forms in which NVTX passes a message and a domain into a name and arguments.
#pragma once

#define NVTX_NO_IMPL  // we are the tool, and make no NVTX calls
#include <nvtx3/nvToolsExt.h>

#include "recorder/sources/nvtx/string_table.h"

namespace contprof::nvtx {

struct Label {
  ShortText name;
  ShortText args;

  // A null domain is the default one. Text that is cut or forgotten is counted as lost.
  void assign(nvtxDomainHandle_t domain, const char* message);
  void assign(nvtxDomainHandle_t domain, const wchar_t* message);
  void assign(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes);
};

// Handles work whether or not anything is being recorded, and across restarts and forks.
nvtxDomainHandle_t add_domain(const ShortText& name);
nvtxStringHandle_t add_string(const ShortText& text);

}  // namespace contprof::nvtx

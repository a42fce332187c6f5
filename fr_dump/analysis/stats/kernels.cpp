#include "fr_dump/analysis/stats/kernels.h"

#include "fr_dump/model/gpu_links.h"
#include "recorder/args.h"
#include "recorder/event_names.h"

namespace contprof::views {
namespace {

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::any_of(words.begin(), words.end(), [name](std::string_view word) {
    return name.find(word) != std::string_view::npos;
  });
}

// No record says which instructions a kernel ran, but the libraries' names do: they have the kind
// of instruction, or its shape (m16n8k8 is 1688).
KernelRow judged_by_name(std::string_view name) {
  KernelRow row;
  row.uses_tensor_cores =
      mentions(name, {"tensorop",  "TensorOp",  "hmma",   "imma_",  "wmma",        "gmma",
                      "xmma",      "nvjet",     "h884",   "s884",   "d884",        "h1688",
                      "s1688",     "c1688",     "h16816", "s16816", "i8816",       "i16832",
                      "flash_fwd", "flash_bwd", "fmha_",  "_sdpa_", "FlashAttnFwd"}) &&
      !mentions(name, {"ffma", "simt", "_combine_kernel", "_dot_do_o_", "_convert_dq_"});
  row.is_matrix_work = mentions(name, {"gemm", "Gemm", "scudnn", "convolve", "winograd"}) &&
                       !mentions(name, {"fbgemm"});
  return row;
}

}  // namespace

void KernelTable::add(const Event& work, PieceSorter& sorter) {
  Piece piece{work.start_ns, work.end_ns, Piece::Kind::kTransfer};
  piece.place = device_of(work);
  piece.link = static_cast<std::uint32_t>(work.number);
  if (work.category == Category::kKernel) {
    add_kernel(names_.readable(work.name), piece);
  } else if (covered_.touches(work.start_ns, work.end_ns)) {
    const double ms = in_ms(work.end_ns - work.start_ns);
    TransferRow& row = transfers_.at(work.name, ms);
    row.add(ms);
    row.bytes += number_arg(work.args, "bytes").value_or(0);
  }
  sorter.add(piece);
}

void KernelTable::add_kernel(std::string_view name, Piece& piece) {
  const bool communicates = name.starts_with("nccl") || name.starts_with("void nccl");
  piece.kind = communicates ? Piece::Kind::kCommunicationKernel : Piece::Kind::kComputeKernel;
  if (!covered_.touches(piece.start_ns, piece.end_ns)) return;
  const double ms = in_ms(covered_.ns_within(piece.start_ns, piece.end_ns));
  KernelRow& row = by_name_.at(name, ms);
  const bool is_shared = row.name == kFurtherNames;
  KernelRow judged;
  if (row.count == 0 || is_shared) judged = judged_by_name(name);
  if (row.count == 0 && !is_shared) {
    row.uses_tensor_cores = judged.uses_tensor_cores;
    row.is_matrix_work = judged.is_matrix_work;
  }
  const KernelRow& kind = is_shared ? judged : row;
  row.add(ms);
  piece.uses_tensor_cores = kind.uses_tensor_cores;
  ++kernels_.count;
  kernels_.total_ms += ms;
  if (name.starts_with(kWholeGraphPrefix)) kernels_.whole_graph_ms += ms;
  if (communicates) kernels_.communication_ms += ms;
  if (kind.uses_tensor_cores) kernels_.tensor_core_ms += ms;
  if (kind.is_matrix_work && !kind.uses_tensor_cores) kernels_.plain_matrix_ms += ms;
}

Kernels KernelTable::finish() {
  kernels_.by_name = by_name_.longest(200);
  kernels_.transfers = transfers_.longest(20);
  return std::move(kernels_);
}

}  // namespace contprof::views

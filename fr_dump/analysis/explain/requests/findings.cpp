// This puts a share into words, with the engine's own settings as advice.
#include <fmt/core.h>

#include "fr_dump/analysis/explain/common/code_path.h"
#include "fr_dump/analysis/explain/requests/shares.h"
#include "fr_dump/analysis/explain/slow_span/window_data.h"

namespace contprof::explain {
namespace {

struct EngineSettings {
  std::string_view sequences;
  std::string_view tokens;
  std::string_view prefill;
  std::string_view kv_cache;
  std::string_view tokenisers;
  std::string_view grammar;
};

const EngineSettings& settings_of(const ServedTime& served) {
  static constexpr EngineSettings kVllm{
      "--max-num-seqs",
      "--max-num-batched-tokens",
      "--long-prefill-token-threshold or --max-num-batched-tokens",
      "--gpu-memory-utilization",
      "--renderer-num-workers",
      "--structured-outputs-config.backend"};
  static constexpr EngineSettings kSglang{"--max-running-requests", "--max-prefill-tokens",
                                          "--chunked-prefill-size", "--mem-fraction-static",
                                          "--tokenizer-worker-num", "--grammar-backend"};
  return served.engine.process->info().engine == "sglang" ? kSglang : kVllm;
}

std::string id_for_people(const ServedTime& served, std::string_view engine_id) {
  const bool has_suffix = served.engine.process->info().engine == "vllm";
  return short_text(has_suffix ? without_suffix(engine_id) : engine_id, 60);
}

Finding plain_finding(Cause cause, std::string summary, std::string advice = {}) {
  Finding finding;
  finding.cause = cause;
  finding.summary = std::move(summary);
  finding.advice = std::move(advice);
  return finding;
}

std::string steps_text(const Share& share) {
  return share.step_count > 1 ? counted(share.step_count, "step")
                              : fmt::format("step {}", share.step->awaited);
}

std::string batch_text(const ServedTime& served, const EngineStep& step) {
  const Batch& batch = served.engine.batch(step.awaited);
  std::string text =
      fmt::format("step {} {} {}", step.awaited, step.is_unfinished ? "has been open for" : "took",
                  format_ms(step.time.ms()));
  if (batch.size > 0)
    text += fmt::format(", for {:.0f} tokens of a batch of {:.0f}", batch.tokens, batch.size);
  if (const double ms = served.judge.usual_decode_ms(); ms > 0)
    text += "; a step that only decodes usually takes " + format_ms(ms);
  return text;
}

// `what` is the phase. The thread's own finding gives the cause and the line.
Finding work_finding(const ServedTime& served, const std::string& what, Recording& process,
                     std::uint32_t tid, const IntervalSet& times, bool is_native_work = false) {
  std::optional<Finding> found =
      main_finding(served.processes, process, tid, times.shifted(served.log.shifts.at(&process)));
  if (!found) return plain_finding(Cause::kUnknown, what);
  // A library may hand the work to threads of its own, which have no Python stack.
  if (is_native_work && found->cause == Cause::kBlocked && !found->behind) {
    found->cause = Cause::kPython;
    found->evidence.clear();
  }
  const bool is_computing = found->cause == Cause::kPython || found->cause == Cause::kOp;
  found->summary = what + (is_computing && found->where ? " in " + place_text(*found->where)
                                                        : ": " + found->summary);
  found->evidence.push_back("that was in " + process_name(process));
  return *found;
}

// A front end tokenises on its event loop or in a pool.
std::uint32_t busiest_thread(Recording& process, const IntervalSet& times) {
  std::uint32_t busiest = process.info().pid;
  double most_ms = times.ms() / 3;
  const std::unique_ptr<WindowData> window = read_window(process, times, /*with_detail=*/false);
  for (const auto& [tid, thread] : window->threads) {
    double ms = 0;
    thread.samples.each(times.hull(), [&ms](Period part, const Sample& sample) {
      ms += sample.has(kOnCpu | kWaitsForCpu) ? part.ms() : 0;
    });
    if (ms > most_ms) std::tie(busiest, most_ms) = std::pair(tid, ms);
  }
  return busiest;
}

Finding tokenising_finding(const ServedTime& served, const Share& share) {
  const Period time = share.times.hull();
  const auto ahead = std::ranges::find_if(served.log.tokenisings, [&](const Work& other) {
    return other.process == &served.process && other.id != served.range.client_id &&
           other.time.begin_ns < time.begin_ns && other.time.within(time).ms() > 0.8 * time.ms();
  });
  const bool is_behind = ahead != served.log.tokenisings.end();
  Finding finding =
      work_finding(served,
                   is_behind ? "behind the tokenising of request " + short_text(ahead->id, 60)
                             : "tokenising its prompt",
                   served.process, busiest_thread(served.process, share.times), share.times,
                   /*is_native_work=*/true);
  if (is_behind) finding.cause = Cause::kQueue;
  finding.advice =
      fmt::format("limit the size of prompts, or raise {} so that others need not wait",
                  settings_of(served).tokenisers);
  return finding;
}

Finding grammar_finding(const ServedTime& served, const Share& share) {
  const std::vector<Work>& grammars = served.engine.grammars;
  const auto main = std::ranges::max_element(grammars, {}, [&](const Work& work) {
    return share.times.ms_within(work.time) * (served.range.request.matches(work.id) ? 2 : 1);
  });
  Finding finding = plain_finding(Cause::kQueue, "waiting for its grammar");
  if (main != grammars.end()) {
    const bool is_own = main->id.empty() || served.range.request.matches(main->id);
    finding = work_finding(served,
                           is_own ? "compiling its grammar"
                                  : "behind the grammar of " + id_for_people(served, main->id),
                           *main->process, main->tid, share.times.within(IntervalSet(main->time)),
                           /*is_native_work=*/true);
  }
  finding.advice =
      fmt::format("send each schema once at start-up, make it simpler, or try another {}",
                  settings_of(served).grammar);
  return finding;
}

Finding phase_finding(const ServedTime& served, const Share& share) {
  switch (share.phase) {
    case Phase::kProxy:
      return plain_finding(Cause::kQueue, "queued before the server, according to X-Request-Start");
    case Phase::kTokenise:
      return tokenising_finding(served, share);
    case Phase::kGrammar:
      return grammar_finding(served, share);
    case Phase::kRemoteKv:
      return plain_finding(Cause::kBlocked, "waiting for its KV cache from another instance",
                           "look at the prefill instance and the KV connector");
    case Phase::kUnknown:
      return plain_finding(Cause::kUnknown, "unknown: no engine's record of it covers this time",
                           "add the dumps of the engine that served it, or raise buffer");
    case Phase::kPaused:
      return plain_finding(Cause::kQueue, "the engine was paused, as for a weight update");
    default:
      return work_finding(served, "sending its output", served.process, served.process.info().pid,
                          share.times);
  }
}

Finding queue_finding(const ServedTime& served, const EngineStep& step) {
  const EngineSettings& settings = settings_of(served);
  const Batch& batch = served.engine.batch(step.launched != 0 ? step.launched : step.awaited);
  const std::string waiting =
      fmt::format(", and {:.0f} {} waiting", batch.waiting, batch.waiting == 1 ? "was" : "were");
  const auto queued = [&waiting](const std::string& why, std::string_view setting) {
    return plain_finding(Cause::kQueue, "queued: " + why + waiting,
                         setting.empty() ? "" : fmt::format("raise {}, or add replicas", setting));
  };
  switch (batch.limit) {
    case Limit::kSequences:
      return queued(
          fmt::format("{:.0f} of {:.0f} sequences were running", batch.running, batch.most_running),
          settings.sequences);
    case Limit::kTokens:
      return queued(fmt::format("each step was full at {:.0f} tokens", batch.tokens),
                    settings.tokens);
    case Limit::kKvCache:
      return queued(
          fmt::format("the KV cache had no room, with {} in use", share_text(batch.kv_usage)),
          settings.kv_cache);
    default:
      return queued(fmt::format("{:.0f} were running", batch.running), "");
  }
}

Finding preemption_finding(const ServedTime& served) {
  const EngineSettings& settings = settings_of(served);
  Finding finding =
      plain_finding(Cause::kPreempted, "preempted: the KV cache was full",
                    fmt::format("raise {}, or lower {}", settings.kv_cache, settings.sequences));
  double waited_ms = 0;
  double recomputed_ms = 0;
  for (const LifePart& part : served.life) {
    if (part.phase == Phase::kPreempted) waited_ms += part.time.ms();
    if (part.phase == Phase::kRecompute) recomputed_ms += part.time.ms();
  }
  finding.evidence = {"it waited " + format_ms(waited_ms) + " for room"};
  if (recomputed_ms > 0)
    finding.evidence.back() +=
        ", and its tokens were then computed again, in " + format_ms(recomputed_ms);
  return finding;
}

std::string whose_prefill(const ServedTime& served, const Share& share) {
  if (share.reason == Share::Reason::kOwnPrefill)
    return share.is_shared ? "its own prefill, with other short prompts" : "its own prefill";
  const bool is_step = served.range.kind == ServedRange::Kind::kStep;
  const Batch& batch = served.engine.batch(share.step->awaited);
  return std::string(is_step ? "" : "behind ") +
         (share.is_shared ? "the prefills of shorter prompts"
                          : "the prefill of " + id_for_people(served, batch.prefill_id));
}

Finding prefill_finding(const ServedTime& served, const Share& share) {
  Finding finding =
      plain_finding(Cause::kPrefill,
                    fmt::format("{} ({:.0f} tokens), in {}", whose_prefill(served, share),
                                share.tokens, steps_text(share)),
                    share.reason == Share::Reason::kOwnPrefill
                        ? "shorten the prompt, or begin it with a prefix that is cached"
                        : fmt::format("lower {}, so that prompts are spread over more steps",
                                      settings_of(served).prefill));
  finding.evidence = {batch_text(served, *share.step)};
  return finding;
}

Finding slow_step_finding(const ServedTime& served, const Share& share) {
  const Finding* cause = served.judge.cause_of(*share.step);
  Finding finding = cause != nullptr ? *cause : plain_finding(Cause::kUnknown, "with no one cause");
  finding.summary = share.step_count > 1
                        ? fmt::format("{} slow steps, {}", share.step_count, finding.summary)
                        : fmt::format("a slow step, {}", finding.summary);
  finding.evidence.insert(finding.evidence.begin(), batch_text(served, *share.step));
  return finding;
}

}  // namespace

Finding finding_for(const ServedTime& served, const Share& share) {
  const EngineLog& engine = served.engine;
  switch (share.reason) {
    case Share::Reason::kDecoding:
      return plain_finding(Cause::kOp, share.step == nullptr
                                           ? "decoding"
                                           : "decoding at the usual pace, in " + steps_text(share));
    case Share::Reason::kOwnPrefill:
    case Share::Reason::kOthersPrefill:
      return prefill_finding(served, share);
    case Share::Reason::kQueued:
      return share.step != nullptr
                 ? queue_finding(served, *share.step)
                 : plain_finding(Cause::kQueue, "queued, during steps that are no longer held");
    case Share::Reason::kPreempted:
      return preemption_finding(served);
    case Share::Reason::kSlowStep:
      return slow_step_finding(served, share);
    case Share::Reason::kBetweenSteps:
      return work_finding(
          served, "between the engine's steps", *engine.process,
          engine.steps.empty() ? engine.process->info().pid : engine.steps.items.back().tid,
          share.times);
    default:
      return phase_finding(served, share);
  }
}

}  // namespace contprof::explain

#include "fr_dump/select/matchers.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/quantities.h"
#include "fr_dump/model/conventions.h"
#include "fr_dump/select/selection.h"
#include "recorder/args.h"
#include "recorder/cuda_calls.h"

namespace contprof::select {
namespace {

struct CategoryAlias {
  std::string_view word;
  Category category;
};

constexpr std::array kCategoryAliases{
    CategoryAlias{"cpu_op", Category::kOp},
    CategoryAlias{"operator", Category::kOp},
    CategoryAlias{"record_function", Category::kAnnotation},
    CategoryAlias{"user_annotation", Category::kAnnotation},
    CategoryAlias{"user_annotation", Category::kSpan},
    CategoryAlias{"user_annotation", Category::kStep},
    CategoryAlias{"user_annotation", Category::kObservation},
    CategoryAlias{"python_sample", Category::kSample},
    CategoryAlias{"thread_state", Category::kSample},
    CategoryAlias{"python_function", Category::kPythonCall},
    CategoryAlias{"gpu_memcpy", Category::kMemcpy},
    CategoryAlias{"gpu_memset", Category::kMemset},
    CategoryAlias{"cuda_sync", Category::kGpuSync},
    CategoryAlias{"gpu", Category::kKernel},
    CategoryAlias{"gpu", Category::kMemcpy},
    CategoryAlias{"gpu", Category::kMemset},
    CategoryAlias{"gpu", Category::kGpuSync},
    CategoryAlias{"gpu", Category::kGpuPending},
};

bool is_word_for(std::string word, std::string_view name) {
  std::ranges::replace(word, '-', '_');
  return word == name || word == std::string(name) + "s";
}

// Ids can also be set apart by spaces, which a name can hold.
std::vector<std::string> with_ids_apart(std::span<const std::string> lists) {
  std::vector<std::string> result(lists.begin(), lists.end());
  for (std::string& list : result) {
    if (list.find_first_not_of("0123456789 ,;[]\t\r\n") != std::string::npos) continue;
    std::ranges::replace_if(
        list, [](char c) { return c < '0' || c > '9'; }, ',');
  }
  return result;
}

}  // namespace

Wildcards::Wildcards(std::span<const std::string> lists, bool ignores_case)
    : flags_(FNM_NOESCAPE | (ignores_case ? FNM_CASEFOLD : 0)) {
  for (const std::string& list : lists) {
    Matches all = kOtherMatch;
    for (const std::string& name : names_in(list)) {
      all |= patterns_.emplace_back(name, match_of_term(terms_.size())).second;
      terms_.push_back(name);
    }
    if (terms_.empty()) terms_.push_back(list);
    patterns_.emplace_back(list, all);
  }
}

Matches Wildcards::match(const std::string& name) const {
  Matches matches = 0;
  for (const auto& [pattern, bits] : patterns_) {
    if (pattern == name || fnmatch(pattern.c_str(), name.c_str(), flags_) == 0) matches |= bits;
  }
  return matches;
}

ThreadMatcher::ThreadMatcher(std::span<const std::string> lists)
    : names_(with_ids_apart(lists), true) {}

Matches ThreadMatcher::of_thread(const RecordingInfo& info, std::uint32_t tid) const {
  const std::string id = std::to_string(tid);
  Matches matches = names_.match(id) | names_.match("thread " + id);
  if (const auto name = info.threads.find(tid); name != info.threads.end()) {
    matches |= names_.match(name->second);
  }
  return tid == info.pid ? matches | names_.match("main") : matches;
}

Matches ThreadMatcher::of_stream(std::uint32_t stream) const {
  return names_.match(std::to_string(stream)) | names_.match("stream " + std::to_string(stream));
}

Matches NameMatcher::match(std::string_view name) {
  constexpr std::size_t kMostKnown = 16384;
  if (known_.size() > kMostKnown) known_.clear();
  return find_or_make(known_, name, [&] {
    return names_.match(std::string(name)) | names_.match(std::string(kernels_.readable(name)));
  });
}

Matches NameMatcher::match(const Event& event) {
  Matches matches = match(event.name);
  if (event.category == Category::kStep) {
    matches |= names_.match(step_name(event));
  }
  if (is_on_device(event.category) || event.category == Category::kMark) return matches;
  for (const Frame& frame : event.stack) matches |= match(frame.function);
  return matches;
}

CategoryMatcher::CategoryMatcher(std::span<const std::string> lists) : terms_(words_in(lists)) {
  for (std::size_t i = 0; i < terms_.size(); ++i) {
    bool is_known = false;
    const auto mark_if = [&](std::string_view name, Matches& matches) {
      if (!is_word_for(terms_[i], name)) return;
      matches |= match_of_term(i);
      is_known = true;
    };
    for (std::size_t c = 0; c < kCategories.size(); ++c) {
      mark_if(kCategories[c].name, by_category_[c]);
    }
    for (const auto& [word, category] : kCategoryAliases) {
      mark_if(word, by_category_[index_of(category)]);
    }
    mark_if("cuda_runtime", runtime_calls_);
    mark_if("runtime", runtime_calls_);
    mark_if("cuda_driver", driver_calls_);
    if (!is_known) unknown_.push_back(terms_[i]);
  }
}

Matches CategoryMatcher::match(const Event& event) const {
  Matches matches = by_category_[index_of(event.category)];
  if (event.category == Category::kCudaCall) {
    matches |= is_runtime_call(event.name) ? runtime_calls_ : driver_calls_;
  } else if (event.category == Category::kImported) {
    const std::string own = normalized(text_arg(event.args, "cat"));
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (terms_[i] == own) matches |= match_of_term(i);
    }
  }
  return matches;
}

bool CategoryMatcher::can_match(Category category) const {
  return by_category_[index_of(category)] != 0 ||
         (category == Category::kCudaCall && (runtime_calls_ | driver_calls_) != 0) ||
         (category == Category::kImported && !unknown_.empty());
}

}  // namespace contprof::select

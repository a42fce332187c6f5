// What to make of a time for which a thread has no sample.
#pragma once

#include "fr_dump/analysis/explain/slow_span/scene.h"

namespace contprof::causes {

// At least the default one.
double sampling_period_ms(const Scene& scene);
// Adds the sample's time to `sampled`, and shortens it if it hides a hole.
void note_sampled_time(Scene& scene, Sample& sample);

// Whether the whole process stood still, the sampler included.
bool is_stop(const Scene& scene, const Thread& thread, Period hole);
// The sample that can stand for it, if any.
const Sample* sample_for(const Thread& thread, Period hole);

}  // namespace contprof::causes

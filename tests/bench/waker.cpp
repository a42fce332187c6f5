// This thread does nothing but wake 100 times a second, which is the least that sampling costs.
#include <pthread.h>

#include <chrono>
#include <thread>

extern "C" [[gnu::visibility("default")]] void start_waker() {
  std::thread([] {
    pthread_setname_np(pthread_self(), "waker");
    for (auto due = std::chrono::steady_clock::now();; std::this_thread::sleep_until(due))
      due += std::chrono::milliseconds(10);
  }).detach();
}

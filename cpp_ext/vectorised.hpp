// Plain loops, compiled a second time for the wider vectors that most x86 processors have.
#pragma once

namespace edgeship {

#ifdef EDGESHIP_X86
template <class Loop>
__attribute__((target("avx2"), flatten)) void with_avx2(const Loop& loop) {
  loop();
}
#endif

// Runs the loop. It should work on copies of what it captures, which a store of bytes may alias.
template <class Loop>
void vectorised(const Loop& loop) {
#ifdef EDGESHIP_X86
  if (__builtin_cpu_supports("avx2")) return with_avx2(loop);
#endif
  loop();
}

}  // namespace edgeship

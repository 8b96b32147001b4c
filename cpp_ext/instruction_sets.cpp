#include "instruction_sets.hpp"

#include <algorithm>

#if defined(EDGESHIP_ARM) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "require.hpp"

namespace edgeship {
namespace {

std::vector<const InstructionSet*> supported() {
  std::vector<const InstructionSet*> sets;
#if defined(EDGESHIP_EMULATED_VNNI)
  sets.push_back(&kAvx512Vnni);
#elif defined(EDGESHIP_X86)
  if (__builtin_cpu_supports("avx512vnni")) sets.push_back(&kAvx512Vnni);
#endif
#if defined(EDGESHIP_X86)
  if (__builtin_cpu_supports("avx2")) sets.push_back(&kAvx2);
#endif
#if defined(EDGESHIP_ARM)
#if defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) sets.push_back(&kNeonDot);
#elif defined(__APPLE__)
  sets.push_back(&kNeonDot);
#endif
  sets.push_back(&kNeon);
#endif
  sets.push_back(&kPortable);
  return sets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet* set : supported()) names.emplace_back(set->name);
  return names;
}

const InstructionSet& find_instruction_set(const std::string& name) {
  const auto sets = supported();
  const auto set = std::ranges::find(sets, name, &InstructionSet::name);
  require(set != sets.end(), "this processor does not have that instruction set");
  return **set;
}

}  // namespace edgeship

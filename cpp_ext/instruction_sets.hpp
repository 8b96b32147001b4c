// Which of the kernels this processor can run.
#pragma once

#include <string>
#include <vector>

#include "row.hpp"

namespace edgeship {

// Their names, fastest first.
std::vector<std::string> instruction_sets();

// Throws std::invalid_argument if this processor lacks it.
const InstructionSet& find_instruction_set(const std::string& name);

}  // namespace edgeship

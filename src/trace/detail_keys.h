// The keys under which an event's details are interned, one letter each.
#pragma once

namespace eaves::trace::detail_key {
inline constexpr char kDims = 'd';
inline constexpr char kTypes = 't';
inline constexpr char kStrides = 's';
inline constexpr char kValues = 'v';
inline constexpr char kCollective = 'c';
inline constexpr char kInputElements = 'i';
inline constexpr char kOutputElements = 'o';
inline constexpr char kDType = 'y';
inline constexpr char kGroupSize = 'n';
inline constexpr char kGroupName = 'g';
inline constexpr char kGroupRanks = 'r';
inline constexpr char kOperation = 'p';
inline constexpr char kArguments = 'a';
inline constexpr char kStage = 'k';
inline constexpr char kRecomputed = 'm';
inline constexpr char kFused = 'f';
inline constexpr char kFlops = 'x';
inline constexpr char kBytes = 'b';
inline constexpr char kMatrixFlops = 'w';
inline constexpr char kRecomputedFlops = 'z';
inline constexpr char kFusedOperators = 'u';
inline constexpr char kInductorFlops = 'j';
inline constexpr char kInductorGigabytes = 'l';
inline constexpr char kKernel = 'e';
// A launch's configuration has the capitals.
inline constexpr char kGrid = 'G';
inline constexpr char kBlock = 'B';
inline constexpr char kRegisters = 'R';
inline constexpr char kOccupancy = 'O';
}  // namespace eaves::trace::detail_key

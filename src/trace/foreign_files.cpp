#include "foreign_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "eaves/base/encoding.h"
#include "eaves/base/text.h"
#include "eaves/trace/reader.h"
#include "protobuf.h"

namespace eaves::trace {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view bytes;
  std::string_view kind;
  bool profile = false;
  std::size_t offset = 0;
};

constexpr std::size_t kOpeningBytes = 64;
constexpr std::string_view kPickle = "a Python pickle, such as a CUDA memory snapshot, which `eaves memory` reads";

constexpr auto kSignatures = std::to_array<Signature>({
    {"PK\x03\x04", "a zip archive or a PyTorch checkpoint; if it holds traces, unpack it first"},
    {"ustar", "a tar archive; unpack it first", false, 257},
    {"\x1f\x8b", "gzipped more than twice; unpack it first", true},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
    {"\xfd\x37zXZ", "compressed with xz; unpack it first"},
    {"BZh", "compressed with bzip2; unpack it first"},
    {"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"},
    {"\x80\x02", kPickle, true},
    {"\x80\x04", kPickle, true},
    {"\x80\x05", kPickle, true},
    {"<", "a web page; download the raw file"},
    {"\0\0\0\0"sv, "filled with zeros; it was never written"},
});

bool has_signature(std::string_view start, const Signature& signature) {
  return start.size() > signature.offset && start.substr(signature.offset).starts_with(signature.bytes);
}

/// JSON has no NUL, except in an encoding with wide characters.
bool is_wide_json(std::string_view start) { return contains(start.substr(0, kOpeningBytes), "{\0"sv); }

std::string_view foreign_kind(std::string_view start) {
  // Such a file starts with a length, which may equal any signature.
  if (contains(start.substr(0, kOpeningBytes), "brain.Event:")) {
    return "a TensorBoard event file; give the log folder, or the .xplane.pb file under its plugins/profile";
  }
  for (const Signature& signature : kSignatures) {
    if (has_signature(start, signature)) return signature.kind;
  }
  if (is_wide_json(start))
    throw Error(fmt::format("a trace must be UTF-8, and this has NUL bytes; {}", kHowToConvertUtf16));
  return is_protobuf(start) ? "a protobuf with no XPlane in it, such as a saved model or an empty profile" : "not JSON";
}

}  // namespace

void refuse_foreign_file(std::string_view start) {
  if (trim(start).empty()) throw Error("the file is blank");
  throw NotATrace(fmt::format("not a profiler trace: it is {}", foreign_kind(start)));
}

bool may_be_foreign_profile(std::string_view start) {
  return is_wide_json(start) || std::ranges::any_of(kSignatures, [&](const Signature& signature) {
           return signature.profile && has_signature(start, signature);
         });
}

}  // namespace eaves::trace

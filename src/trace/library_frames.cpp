#include "library_frames.h"

#include <algorithm>
#include <array>
#include <string>

#include "eaves/base/text.h"

namespace eaves::trace {
namespace {

// Each name stands between two spaces.
constexpr std::string_view kStandardLibrary =
    " "
    "abc argparse ast asyncio base64 bisect bz2 calendar codecs collections concurrent configparser contextlib "
    "contextvars copy copyreg csv ctypes dataclasses datetime decimal dis encodings enum fnmatch fractions "
    "functools genericpath getpass gettext glob gzip hashlib heapq hmac http importlib inspect io json linecache "
    "locale logging lzma multiprocessing numbers operator os pathlib pickle pkgutil platform posixpath pprint queue "
    "random re reprlib runpy secrets selectors shlex shutil signal site socket socketserver sqlite3 sre_compile "
    "sre_parse ssl stat statistics string struct subprocess sysconfig tarfile tempfile textwrap threading timeit "
    "tokenize traceback types typing unittest urllib uuid warnings weakref _collections_abc _weakrefset zipfile ";
constexpr std::string_view kPackages =
    " "
    "PIL accelerate aiter albumentations apex bitsandbytes click colossalai composer cv2 datasets deepspeed "
    "diffusers eaves einops fairscale fbgemm_gpu filelock flash_attn fsspec functorch google huggingface_hub hydra "
    "liger_kernel lightning lightning_fabric lightning_utilities megatron mlflow mpmath networkx numpy omegaconf "
    "optree packaging pandas peft psutil pyarrow pydantic pytorch_lightning ray rich safetensors scipy sglang "
    "sklearn sympy tensorboard tensorboardX timm tokenizers torch torch_geometric torch_npu torchao torchaudio "
    "torchdata torchmetrics torchrec torchvision tqdm transformer_engine transformers triton triton_kernels trl "
    "typing_extensions unsloth vllm wandb webdataset xformers yaml ";
constexpr auto kLibraryFolders = std::to_array<std::string_view>(
    {"site-packages/", "dist-packages/", "/lib/python", "torchinductor_", "transformers_modules/"});

}  // namespace

bool is_users_frame(std::string_view frame) {
  const std::string_view path = frame.substr(0, frame.rfind("): "));
  if (path.size() == frame.size() || path.starts_with('<')) return false;
  if (std::ranges::any_of(kLibraryFolders, [&](std::string_view folder) { return contains(path, folder); }))
    return false;
  const std::string top = ' ' + std::string(path.substr(0, path.find_first_of("/."))) + ' ';
  return !contains(kStandardLibrary, top) && !contains(kPackages, top);
}

}  // namespace eaves::trace

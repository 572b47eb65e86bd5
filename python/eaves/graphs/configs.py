"""Has transformers build the model of a config.json, and makes a batch to train it on.

Only the classes that transformers ships are used. Code that a config names is never run: see offline.py.
"""

from __future__ import annotations

import copy
import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from eaves.graphs import ExportError
from eaves.graphs.offline import inert_fields

# The same defaults as for the bundled models.
LONGEST_DEFAULT_SEQUENCE = 2048
IMAGES_A_DEVICE = 32
IMAGE_SIZE = 224

# For a config that names no class, the first of these that has its type.
USUAL_HEADS = ("SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "MASKED_LM", "CAUSAL_LM", "IMAGE_CLASSIFICATION")
PREDICTS_EACH_TOKEN = ("LM", "LMHeadModel", "ForConditionalGeneration", "ForTokenClassification")
WAY_OUT = "write a function that returns the module and one batch, and name it as FILE.py:FUNCTION"


def _class_of(config: Any) -> Any:
    for name in config.architectures or ():
        named = getattr(transformers, name, None)
        if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
            return named
    for head in USUAL_HEADS:
        if type(config) in (classes := getattr(transformers, f"MODEL_FOR_{head}_MAPPING")):
            return classes[type(config)]
    raise ExportError(f"`architectures` names no class of transformers; add one, or {WAY_OUT}")


def _sequence_for(module: Any, seq: int | None) -> int:
    # RoBERTa's positions start after the padding index.
    learned = [
        part.num_embeddings - (0 if part.padding_idx is None else part.padding_idx + 1) - getattr(part, "offset", 0)
        for name, part in module.named_modules()
        if isinstance(part, nn.Embedding)
        and name.endswith(("position_embeddings", "embed_positions", "wpe"))
        and part.weight.requires_grad
    ]
    if seq is None:
        stated = [getattr(module.config, key, None) or 0 for key in ("max_position_embeddings", "n_positions")]
        return int(min(each for each in (*learned, *stated, LONGEST_DEFAULT_SEQUENCE) if each > 0))
    if learned and seq > min(learned):
        raise ExportError(f"the model has learned {min(learned)} positions, too few for a sequence of {seq}")
    return seq


def _integers(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int64)


def _targets(module: Any, batch: int, seq: int) -> dict[str, Tensor]:
    """What makes the model return its loss. Nothing for a head that is not known, or for a model with none."""
    name, config = type(module).__name__, module.config
    if name.endswith(PREDICTS_EACH_TOKEN):
        return {"labels": _integers(batch, seq)}
    if name.endswith("ForQuestionAnswering"):
        return {"start_positions": _integers(batch), "end_positions": _integers(batch)}
    if name.endswith("Classification"):
        one_class = config.num_labels > 1 and config.problem_type in (None, "single_label_classification")
        return {"labels": _integers(batch) if one_class else torch.zeros(batch, config.num_labels)}
    if "labels" in inspect.signature(module.forward).parameters:
        print(f"warning: {name}'s labels are not known, so its loss is left out", file=sys.stderr)
    takes_tokens = "decoder_input_ids" in inspect.signature(module.forward).parameters
    return {"decoder_input_ids": _integers(batch, seq)} if takes_tokens else {}


def _example(module: Any, devices: int, batch: int | None, seq: int | None) -> dict[str, Tensor]:
    name, config, main = type(module).__name__, module.config, module.main_input_name
    if main == "pixel_values" and not hasattr(config, "num_frames"):
        if seq is not None:
            raise ExportError(f"--seq does not apply to {name}, which takes images")
        batch, size = batch or IMAGES_A_DEVICE * devices, getattr(config, "image_size", None) or IMAGE_SIZE
        sides = (size, size) if isinstance(size, int) else size
        return {main: torch.zeros(batch, getattr(config, "num_channels", 3), *sides), **_targets(module, batch, 1)}
    batch, seq = batch or devices, _sequence_for(module, seq)
    if main == "input_ids":
        return {main: _integers(batch, seq), **_targets(module, batch, seq)}
    if config.model_type == "whisper":  # Always 30 seconds of sound; the sequence is the text.
        frames = 2 * config.max_source_positions
        return {main: torch.zeros(batch, config.num_mel_bins, frames), **_targets(module, batch, seq)}
    raise ExportError(f"the config does not give the shape of {name}'s {main}; {WAY_OUT}")


def _fused_attention(*args: Any, softcap: Any = None, s_aux: Any = None, **kwargs: Any) -> Any:
    return transformers.AttentionInterface()["sdpa"](*args, **kwargs)  # type: ignore[no-untyped-call]


def _fuse_attention(module: Any) -> None:
    """Gemma 2 and others are trained with FlashAttention, and traced as plain products only because PyTorch's fused
    kernel has no soft cap and no attention sinks. Neither adds a product, so they are left out."""
    fusable = all(getattr(module, f"_supports_{each}", False) for each in ("flash_attn", "attention_backend"))
    if fusable and module.config._attn_implementation == "eager":
        transformers.AttentionInterface.register("eaves", _fused_attention)
        masks = transformers.AttentionMaskInterface()  # type: ignore[no-untyped-call]
        masks.register("eaves", masks["sdpa"])
        module.config._attn_implementation = "eaves"


def _decode(fields: dict[str, Any]) -> Any:
    # transformers 5 writes an infinite float as {"__float__": "Infinity"}.
    return float(fields["__float__"]) if fields.keys() == {"__float__"} else inert_fields(fields)


def function_of_config(path: str, devices: int, as_trained: bool = False) -> Callable[..., Any]:
    """What a user would have written as `file.py:function`. Unless `as_trained`, its attention is simplified."""
    fields = json.loads(Path(path).read_bytes(), object_hook=_decode)
    kind = fields["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        raise ExportError(
            f"transformers {transformers.__version__} has no model_type {kind!r}; upgrade it, or {WAY_OUT}"
        )
    if {"vision_config", "audio_config", "encoder"} & set(fields):
        raise ExportError(f"{kind!r} joins several models, and the config does not say what a batch holds; {WAY_OUT}")
    # The dearest step is one that drops no layer.
    fields |= {key: 0.0 for key in fields if key.endswith("layerdrop")}
    config = transformers.CONFIG_MAPPING[kind].from_dict({**fields, "use_cache": False, "output_attentions": False})
    model_class = _class_of(config)
    verb = "building" if as_trained else "tracing"
    print(
        f"eaves: {verb} {model_class.__name__} of transformers {transformers.__version__}",
        file=sys.stderr,
    )

    def function(batch: int | None = None, seq: int | None = None) -> tuple[nn.Module, dict[str, Tensor]]:
        module = model_class(copy.deepcopy(config))
        if not as_trained:
            _fuse_attention(module)
        return module, _example(module, devices, batch, seq)

    return function

"""Holds the operator table's names and argument positions to the schemas of the installed PyTorch."""

import re

import pytest

torch = pytest.importorskip("torch")

ROW = re.compile(r'\{"([^"]+)",\s*&k\w+,\s*"([^"]*)"')

# Names that only older versions have.
RETIRED = re.compile(
    r"(cudnn|miopen|mkldnn)_\w*convolution\w*_backward\w*|thnn_conv\w+"
    r"|_cat|_convolution_nogroup|_scaled_dot_product_attention"
)

# A role is its argument's name in the schema, or one of these.
SPELLINGS = {
    "input": "self weight",
    "grad": "grad_output grad_out grad_out_ grad_hy",
    "left": "self input mat1 batch1 mat inp",
    "right": "other weight tensor mat2 batch2 vec packed_weights",
    "bias": "self",
    "scale_b": "scales qScale qScaleAndZeros",
    "mask": "attn_mask attn_bias bias",
    "cum_seq_q": "cu_seqlens_q",
    "max_q": "max_seqlen_q",
    "max_k": "max_seqlen_k",
    "window": "window_size",
    "window_left": "window_size_left",
    "window_right": "window_size_right",
    "key_lengths": "seqused_k seqlen_k",
    "zeros": "qZeros",
    "training": "train update",
    "groups": "group num_groups",
    "dtype": "input_dtype",
    "index": "indices",
    "source": "src values",
    "size": "shape",
    "dim0": "axis0",
    "dim1": "axis1",
    "w_ih": "weight0 weight1",
    "w_hh": "weight1 weight2",
    "parameters": "self",
    "state": "cx hx exp_avgs state_sums",
    "second_state": "exp_avg_sqs",
    "optional_state": "max_exp_avg_sqs momentum_buffer_list",
}


@pytest.fixture(scope="module")
def rows(root):
    """Each ATen name in the table, with the roles of its arguments."""
    found = {}
    for path in (root / "src/ops").rglob("*.cpp"):
        for names, signature in ROW.findall(re.sub(r'"\s+"', "", path.read_text())):
            if ":: " in names:  # A row of TensorFlow's or XLA's.
                continue
            roles = [word for word in signature.split() if "=" not in word]
            found.update({name: roles for name in names.split() if "::" not in name})
    assert len(found) > 500
    return found


def schemas(name):
    return [*torch._C._jit_get_schemas_for_operator(f"aten::{name}")]


def fits(role, argument):
    if role in "xyzw" and len(role) == 1:  # An operand, whatever its name.
        return "Tensor" in str(argument.type)
    return role == "_" or argument.name in [role, *SPELLINGS.get(role, "").split()]


def test_roles_sit_where_the_schemas_put_them(rows):
    wrong = {}
    for name, roles in rows.items():
        if not roles or RETIRED.fullmatch(name):
            continue
        overloads = [schema.arguments for schema in schemas(name) + schemas(f"{name}_")]
        if not any(len(found) >= len(roles) and all(map(fits, roles, found)) for found in overloads):
            wrong[name] = (roles, [[argument.name for argument in found] for found in overloads])
    assert not wrong


def test_every_name_is_an_operator(rows):
    unknown = [name for name in rows if not (schemas(name) or schemas(f"{name}_") or RETIRED.fullmatch(name))]
    assert not unknown

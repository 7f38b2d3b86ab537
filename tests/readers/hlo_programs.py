"""Small HLO programs, and their protos as XLA's own parser writes them."""

import functools

from hlo2graph.readers.forms.proto.schema import message_class
from hlo2graph.xla import child, hlo

ADD = """\
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}
"""

DENSE = f"""\
HloModule jit_dense, entry_computation_layout={{(f32[2,3]{{1,0}}, f32[3]{{0}})->f32[2]{{0}}}}

{ADD}
ENTRY main {{
  x = f32[2,3] parameter(0), metadata={{op_name="x"}}
  bias = f32[3] parameter(1), metadata={{op_name="params['dense']['bias']"}}
  wide = f32[2,3] broadcast(bias), dimensions={{1}}
  shifted = f32[2,3] add(x, wide), metadata={{op_name="f/add" source_file="m.py" source_line=7}}
  scale = f32[2,3] constant({{{{1, 2, 3}}, {{-4, 5.5, 6}}}})
  scaled = f32[2,3] multiply(shifted, scale)
  zero = f32[] constant(0)
  ROOT total = f32[2] reduce(scaled, zero), dimensions={{1}}, to_apply=add
}}
"""

# An instruction of most opcodes that have attributes, with values that differ from each other.
MANY_OPS = f"""\
HloModule many

{ADD}
greater {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT gt = pred[] compare(a, b), direction=GT, type=TOTALORDER
}}
again {{
  s = s32[] parameter(0)
  ROOT go = pred[] compare(s, s), direction=LT
}}
step {{
  s = s32[] parameter(0)
  ROOT next = s32[] negate(s)
}}
same {{
  ROOT s = s32[] parameter(0)
}}
ENTRY main {{
  x = f32[4,6] parameter(0)
  i = s32[] parameter(1)
  at = s32[3,1] parameter(2)
  image = f32[1,5,5,4] parameter(3)
  kernel = f32[2,3,2,6] parameter(4)
  zero = f32[] constant(0)
  iota = f32[4,6] iota(), iota_dimension=1
  flip = f32[4,6] reverse(iota), dimensions={{0}}
  turn = f32[6,4]{{0,1}} transpose(x), dimensions={{1,0}}
  join = f32[8,6] concatenate(x, flip), dimensions={{0}}
  cut = f32[3,2] slice(join), slice={{[1:7:2], [3:5]}}
  pad = f32[8,1] pad(cut, zero), padding=1_2_1x-1_0
  part = f32[2,3] dynamic-slice(x, i, i), dynamic_slice_sizes={{2,3}}
  put = f32[4,6] dynamic-update-slice(x, part, i, i)
  dot = f32[4,4] dot(put, turn), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  conv = f32[1,6,3,1] convolution(image, kernel), dim_labels=b01f_01io->bf01,
    window={{size=2x3 stride=2x1 pad=1_0x0_0 rhs_dilate=1x2 rhs_reversal=1x0}},
    feature_group_count=2
  rows = f32[3,6] gather(x, at), offset_dims={{1}}, collapsed_slice_dims={{0}},
    start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,6}}
  spread = f32[4,6] scatter(x, at, rows), update_window_dims={{1}}, inserted_window_dims={{0}},
    scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add
  pool = f32[2,3] reduce-window(spread, zero), window={{size=2x2 stride=2x2}}, to_apply=add
  unpool = f32[4,6] select-and-scatter(x, pool, zero), window={{size=2x2 stride=2x2}},
    select=greater, scatter=add
  sorted = f32[4,6] sort(unpool), dimensions={{1}}, to_apply=greater
  mapped = f32[4,6] map(sorted, x), dimensions={{0,1}}, to_apply=add
  top = (f32[4,2], s32[4,2]) topk(mapped), k=2, largest=false
  best = f32[4,2] get-tuple-element(top), index=0
  sum = f32[4] reduce(best, zero), dimensions={{1}}, to_apply=add
  norm = (f32[4,6], f32[4], f32[4]) batch-norm-training(x, sum, sum), epsilon=0.25, feature_index=0
  waves = c64[4,4] fft(x), fft_type=RFFT, fft_length={{6}}
  solved = f32[4,6] triangular-solve(dot, x), left_side=true, lower=true, transpose_a=TRANSPOSE
  coarse = f32[4,6] reduce-precision(solved), exponent_bits=5, mantissa_bits=3
  loop = s32[] while(i), condition=again, body=step
  test = pred[] call(loop), to_apply=again
  either = s32[] conditional(test, i, loop), true_computation=step, false_computation=same
  ROOT all = (f32[8,1], f32[1,6,3,1], (f32[4,6], f32[4], f32[4]), c64[4,4], f32[4,6], s32[])
    tuple(pad, conv, norm, waves, coarse, either)
}}
"""


def entry(*lines, before=""):
    return "HloModule m\n" + before + "ENTRY main {\n" + "\n".join(lines) + "\n}\n"


@functools.cache
def serialized(text):
    return child.call(hlo.parse_text, text)


def message(text):
    return message_class("HloModuleProto").FromString(serialized(text))


def named(module, name):
    """An instruction of a module, or of its proto."""
    (found,) = (op for c in module.computations for op in c.instructions if op.name == name)
    return found

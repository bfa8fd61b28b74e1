"""Writes the sample models: `python make_models.py`, with onnx and onnxruntime.

NAME.npz has ONNX Runtime's answers for NAME.onnx, under `RUN/VALUE`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def octets(dtype: Any, *shape: int) -> np.ndarray:
    return RANDOM.integers(0, 256, shape).astype(dtype)


def parse(text: str, opset: int = 17, **weights: np.ndarray) -> onnx.ModelProto:
    opsets = f'["" : {opset}, "local" : 1, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: {opsets}> {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def sample(name: str, model: onnx.ModelProto, runs: Sequence[Sequence[Any]]) -> None:
    onnx.save(model, f"{name}.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Without this, its products of bytes saturate on AVX2.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    values: dict[str, Any] = {}
    for n, run in enumerate(runs):
        given = {it.name: np.asarray(x) for it, x in zip(model.graph.input, run, strict=True)}
        names = [it.name for it in model.graph.output]
        given |= dict(zip(names, session.run(None, given), strict=True))
        values |= {f"{n}/{key}": x for key, x in given.items()}
    np.savez_compressed(f"{name}.npz", **values)


ENCODER = """g (float[b, t, 8] x, float[b, t] mask) => (float[b, t, 8] y)
<int64 zero = {0}, int64[1] axis = {0}, int64[1] one = {1}, int64[2] heads = {2, 4},
 int64[2] middle = {1, 2}, float half = {0.5}, float unit = {1}, float two = {2},
 float root = {1.4142135}, float eps = {1e-5}> {
  shape = Shape(x)  b = Gather(shape, zero)  batch = Unsqueeze(b, axis)  t = Gather(shape, one)
  split = Concat<axis = 0>(batch, t, heads)
  some = Slice(positions, axis, t)  placed = Add(x, some)
  mean = ReduceMean<axes = [-1]>(placed)  centred = Sub(placed, mean)  squares = Pow(centred, two)
  var = ReduceMean<axes = [-1]>(squares)  safe = Add(var, eps)  std = Sqrt(safe)
  normal = Div(centred, std)  scaled = Mul(normal, gain)  normed = Add(scaled, bias)
  fed = MatMul(normed, weight)  parts = Reshape(fed, split)
  q = Transpose<perm = [0, 2, 1, 3]>(parts)  k = Transpose<perm = [0, 2, 3, 1]>(parts)
  dots = MatMul(q, k)  scores = Div(dots, two)  wide = Unsqueeze(mask, middle)
  masked = Add(scores, wide)  p = Softmax(masked)  mixed = MatMul(p, q)
  back = Transpose<perm = [0, 2, 1, 3]>(mixed)  h = Reshape(back, shape)
  u = Div(h, root)  erf = Erf(u)  gate = Add(erf, unit)  twice = Mul(h, gate)  y = Mul(twice, half)
}"""
sample(
    "encoder",
    parse(ENCODER, positions=normal(11, 8), gain=normal(8), bias=normal(8), weight=normal(8, 8)),
    [(normal(b, t, 8), normal(b, t)) for b, t in [(3, 7), (1, 1), (2, 5), (3, 9), (2, 11), (3, 2)]],
)

# Six layers of BERT as PyTorch exports it. The weights are computed, which keeps the file small.
LAYER = """<domain: "local", opset_import: ["" : 17]>
Layer (x, mask, wq, wk, wv, wo, up, down, bias, wide, gain) => (y) {
  split = Constant<value_ints = [0, 0, 3, 32]>()  joined = Constant<value_ints = [0, 0, 96]>()
  scale = Constant<value_float = 0.42044821>()  root = Constant<value_float = 1.4142135>()
  unit = Constant<value_float = 1.0>()  half = Constant<value_float = 0.5>()
  q0 = MatMul(x, wq)  q1 = Add(bias, q0)  q2 = Reshape(q1, split)  q = Transpose<perm = [0, 2, 1, 3]>(q2)
  k0 = MatMul(x, wk)  k1 = Add(bias, k0)  k2 = Reshape(k1, split)  k = Transpose<perm = [0, 2, 3, 1]>(k2)
  v0 = MatMul(x, wv)  v1 = Add(bias, v0)  v2 = Reshape(v1, split)  v = Transpose<perm = [0, 2, 1, 3]>(v2)
  qs = Mul(q, scale)  ks = Mul(k, scale)  scores = MatMul(qs, ks)  masked = Add(scores, mask)
  p = Softmax<axis = -1>(masked)  mixed = MatMul(p, v)  back = Transpose<perm = [0, 2, 1, 3]>(mixed)
  heads = Reshape(back, joined)  o0 = MatMul(heads, wo)  o1 = Add(bias, o0)  o2 = Add(o1, x)
  h = LayerNormalization(o2, gain, bias)
  u0 = MatMul(h, up)  u = Add(wide, u0)  u1 = Div(u, root)  erf = Erf(u1)  gate = Add(erf, unit)
  twice = Mul(u, gate)  g = Mul(twice, half)  d0 = MatMul(g, down)  d1 = Add(bias, d0)  d2 = Add(d1, h)
  y = LayerNormalization(d2, gain, bias)
}"""
SQUARE, FEED = (96, 96), (96, 1152)
SIDES = {"wq": SQUARE, "wk": SQUARE, "wv": SQUARE, "wo": SQUARE, "up": FEED, "down": FEED[::-1]}
lines = [f"{name} = MatMul({name}_left, {name}_right)" for name in SIDES]
lines += [f"x{n + 1} = local.Layer(x{n}, mask, {', '.join(SIDES)}, bias, wide, gain)" for n in range(6)]
BERT = f"g (float[b, t, 96] x0, float[b, 1, 1, t] mask) => (float[b, t, 96] x6) {{ {' '.join(lines)} }} {LAYER}"
own = np.random.default_rng(1)
shapes: dict[str, tuple[int, ...]] = {"bias": (96,), "wide": (1152,), "gain": (96,)}
for name, (height, width) in SIDES.items():
    shapes |= {f"{name}_left": (height, 2), f"{name}_right": (2, width)}
factors = {name: own.uniform(-0.2, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
factors["gain"] += 1
sizes = [(2, 12), (1, 1), (1, 7), (2, 5)]
inputs = [[own.standard_normal(it, np.float32) for it in [(b, t, 96), (b, 1, 1, t)]] for b, t in sizes]
sample("bert", parse(BERT, 17, **factors), inputs)

DECODER = """g (float[1, 2, 4] new, float[1, past, 4] past, float[1, 1, total] mask)
  => (float[1, 2, 4] y, float[1, ?, 4] present) {
  present = Concat<axis = 1>(past, new)  k = Transpose<perm = [0, 2, 1]>(present)
  scores = MatMul(new, k)  masked = Add(scores, mask)  p = Softmax(masked)  y = MatMul(p, present)
}"""
runs = [(normal(1, 2, 4), normal(1, n, 4), normal(1, 1, n + 2)) for n in range(0, 40, 2)]
sample("decoder", parse(DECODER), runs)

IMAGES = """g (float[n, 4, h, w] x) => (float[] y, float[] pooled, int64[] places, float[] mean, float[] soft)
<float[4] twice = {1, 1, 2, 2}, float[4] odd = {1, 1, 0.6, 1.7}, int64[8] pads = {0, 0, 2, 0, 0, 0, 1, 2}> {
  a = Conv<group = 2, pads = [1, 0, 1, 2]>(x, filters)
  b = BatchNormalization(a, gain, bias, bias, var)
  pooled, places = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(b)
  mean = AveragePool<kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 1, 1], ceil_mode = 1>(b)
  up = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(pooled, , twice)
  mirrored = Pad<mode = "reflect">(up, pads)  normed = InstanceNormalization(mirrored, gain, bias)
  y = ConvTranspose<group = 2, strides = [2, 3], dilations = [2, 1], pads = [1, 0, 0, 2],
    output_padding = [1, 2]>(normed, filters, bias)
  soft = Resize<mode = "linear">(b, , odd)
}"""
weights = {"filters": normal(4, 2, 3, 3), "gain": normal(4), "bias": normal(4), "var": 1 + normal(4) ** 2}
sample("images", parse(IMAGES, **weights), [[normal(n, 4, h, w)] for n, h, w in [(2, 7, 6), (1, 4, 5)]])

CUTS = """g (float[n] x) => (float[] y, int64[] steps) <float zero = {0}, int64 start = {0}, int64 one = {1}> {
  above = Greater(x, zero)  places = NonZero(above)  rows = Transpose(places)  kept = GatherND(x, rows)
  y = Exp(kept)  flags = Cast<to = 7>(above)  count = ReduceSum<keepdims = 0>(flags)
  range = Range(start, count, one)  steps = Mul(range, range)
}"""
sample("cuts", parse(CUTS), [[x] for x in [normal(9), normal(30), -np.ones(4, np.float32), normal(12)]])

CONTROL = """g (float[n] x, int64 rounds, bool flag) => (float[] last, float[] rows, float[] chosen) {
  goes = Constant<value = bool {1}>()
  last, rows = Loop(rounds, goes, x) <body = b (int64 i, bool on, float[n] s) => (bool more, float[n] next, float[n] row) {
    more = Identity(on)  real = Cast<to = 1>(i)  row = Mul(s, real)  sum = Add(row, x)
    next = local.Leaky<slope = 0.5>(sum)
  }>
  chosen = If(flag) <then_branch = t () => (float[n] a) { a = local.Leaky(last) },
    else_branch = e () => (float[1, ?] b) { at = NonZero(x)  b = Cast<to = 1>(at) }>
}
<domain: "local", opset_import: ["" : 17]>
Leaky <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
sample("control", parse(CONTROL), [(normal(n), r, f) for n, r, f in [(3, 9, True), (5, 2, False), (4, 1, True)]])

RECURRENT = """g (float[t, 3, 2] x, int32[3] lengths) => (float[] y, float[] h, float[] c, float[] g) {
  y, h, c = LSTM<hidden_size = 3, direction = "bidirectional", clip = 2.0>(x, w, r, b, lengths)
  g = GRU<hidden_size = 4, direction = "reverse", linear_before_reset = 1>(x, gw, gr, gb, lengths)
}"""
weights = {"w": normal(2, 12, 2), "r": normal(2, 12, 3), "b": normal(2, 24)}
weights |= {"gw": normal(1, 12, 2), "gr": normal(1, 12, 4), "gb": normal(1, 24)}
sample("recurrent", parse(RECURRENT, **weights), [(normal(5, 3, 2), np.array([5, 2, 3], np.int32))])

QUANTISED = """g (float[t, 64] x, uint8[1, 3, h, 5] image) => (float[] y, int32[] sums, float[] z, float[] rough, float[] qdq) {
  bytes, scale, zero = DynamicQuantizeLinear(x)  whole = MatMulInteger(bytes, w, zero, wz)
  real = Cast<to = 1>(whole)  y = Mul(real, scale)
  sums = ConvInteger<pads = [1, 1, 0, 1], strides = [2, 1]>(image, filters, at, at)
  z = com.microsoft.MatMulNBits<K = 64, N = 5, bits = 4, block_size = 32>(x, nibbles, scales, zeros)
  ones = Sign(x)
  rough = com.microsoft.MatMulNBits<K = 64, N = 5, bits = 4, block_size = 32, accuracy_level = 4>(
    ones, nibbles, scales, zeros)
  q = QuantizeLinear(x, step, at)  a = DequantizeLinear(q, step, at)
  b = DequantizeLinear(w, steps, wz)  qdq = MatMul(a, b)
}"""
weights = {"w": octets(np.uint8, 64, 9), "wz": octets(np.uint8, 9), "at": octets(np.uint8)}
weights |= {"filters": octets(np.uint8, 4, 3, 3, 2), "nibbles": octets(np.uint8, 5, 2, 16)}
weights |= {"scales": (octets(np.float32, 10) + 1) // 8 / 64, "zeros": octets(np.uint8, 5)}
weights |= {"step": np.array(0.02, np.float32), "steps": normal(9) ** 2}
pairs = [(normal(t, 64), octets(np.uint8, 1, 3, t, 5)) for t in [8, 3]]
sample("quantised", parse(QUANTISED, **weights), pairs)

# The manual's samples run this one.
CLASSIFIER = """g (float[n, 3, h, w] pixel_values) => (float[n, 5] logits) {
  means = GlobalAveragePool(pixel_values)  rows = Flatten(means)  logits = MatMul(rows, head)
}"""
onnx.save(parse(CLASSIFIER, head=np.eye(3, 5, dtype=np.float32)), "classifier.onnx")

ADD = "g (float[n, 2] x) => (float[n, 2] y) { y = Add(x, w) }"
onnx.save(parse(ADD, w=np.array([1, 2], np.float32)), "add.onnx")
for name, location in [("external", "weights.bin"), ("escaping", "../weights.bin")]:
    model = parse(ADD, w=np.zeros(2, np.float32))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 4, 8)
    model.graph.initializer[0].ClearField("raw_data")
    with open(f"{name}.onnx", "wb") as file:
        file.write(model.SerializeToString())

MISSING = """g (float[2] x, string[2] text) => (float[2] y) {
  a = Frobnicate(x)  b = local.Twiddle(a)  c = Relu<leak = 1>(b)  y = Gelu<approximate = "fast">(c)
}"""
onnx.save(parse(MISSING, 20), "missing.onnx")

HEAD = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
CALL = "g (float[2] x) => (float[2] y) { y = local.F0(x) }"
onnx.save(parse(f"{CALL} {HEAD} F0 (x) => (y) {{ y = local.F0(x) }}"), "recursive.onnx")
doubling = [f"{HEAD} F{n} (x) => (y) {{ a = local.F{n + 1}(x)  y = local.F{n + 1}(a) }}" for n in range(29)]
onnx.save(parse(f"{CALL} {' '.join(doubling)} {HEAD} F29 (x) => (y) {{ y = Neg(x) }}"), "doubling.onnx")

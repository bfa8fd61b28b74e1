"""How PyTorch and NumPy spell ndkeel's ops, where it is not `xp.NAME(ARGS, out=...)`.

`{0}`, `{1}` and so on are the arguments and `{args}` is all of them. The second is also `{axis}`,
which is None if absent, and `{last}`, which is then -1. `{out}` marks where `out=` goes, in an op that
takes it. `F` is `torch.nn.functional`, and `device` is where the work runs.
"""


def renamed(**names: str) -> dict[str, str]:
    return {op: f"xp.{name}({{args}}{{out}})" for op, name in names.items()}


def functional(**names: str) -> dict[str, str]:
    return {op: f"F.{name}({{args}})" for op, name in names.items()}


NUMPY = {
    **renamed(concat="concatenate"),
    "matrix_transpose": "{0}.mT",
    "copy": "xp.array({0}, order='C')",
    "cumulative_sum": "xp.cumsum({args}{out})",
    # NumPy has no top-k. This is the usual way, for the last axis of a matrix.
    "arg_top_k": "xp.take_along_axis(top := xp.argpartition({0}, -{1})[:, -{1}:],"
    " xp.argsort(-xp.take_along_axis({0}, top, 1)), 1)",
}

PYTORCH = {
    **renamed(
        bitwise_invert="bitwise_not",
        clip="clamp",
        concat="cat",
        cumulative_prod="cumprod",
        cumulative_sum="cumsum",
        divide="div",
        equal="eq",
        multiply="mul",
        negative="neg",
        permute_dims="permute",
        expand_dims="unsqueeze",
        subtract="sub",
    ),
    **functional(
        avg_pool2d="avg_pool2d",
        conv2d="conv2d",
        cosine_similarity="cosine_similarity",
        elu="elu",
        gelu="gelu",
        hard_sigmoid="hardsigmoid",
        hard_swish="hardswish",
        leaky_relu="leaky_relu",
        linear="linear",
        log_sigmoid="logsigmoid",
        max_pool2d="max_pool2d",
        mish="mish",
        selu="selu",
        silu="silu",
        softplus="softplus",
        softsign="softsign",
    ),
    "arange": "xp.arange({0}, {1}, dtype=xp.float32)",
    "arg_top_k": "xp.topk({args})[1]",
    "argsort": "xp.argsort({0}, dim={1}, stable=True)",
    "astype": "{0}.to({1})",
    "attention": "F.scaled_dot_product_attention({0}, {1}, {2}, {3}, is_causal={4})",
    "axpy": "xp.add({2}, {1}, alpha={0}{out})",
    "batch_norm": "F.batch_norm({0}, {3}, {4}, {1}, {2})",
    "copy": "{0}.clone(memory_format=xp.contiguous_format)",
    "euclidean_distance": "xp.linalg.vector_norm({0} - {1}, dim={2})",
    "gelu_tanh": "F.gelu({0}, approximate='tanh')",
    "hamming_distance": "({0} != {1}).mean({2}, dtype=xp.float32)",
    "index_add": "xp.index_add({0}, {3}, {1}, {2})",
    "jaccard_distance": "1 - xp.minimum({0}, {1}).sum({2}) / xp.maximum({0}, {1}).sum({2})",
    "layer_norm": "F.layer_norm({0}, {1}.shape, {1}, {2})",
    "manhattan_distance": "xp.linalg.vector_norm({0} - {1}, 1, dim={2})",
    "matrix_transpose": "{0}.mT",
    "max": "xp.amax({args}{out})",
    "mean": "xp.mean({0}, {axis}{out})",
    "min": "xp.amin({args}{out})",
    "pad": "F.pad({0}, {1}[1] + {1}[0])",
    "put_along_axis": "xp.scatter({0}, {3}, {1}, {2})",
    "random_bernoulli": "xp.empty({0}, dtype=xp.bool, device=device).bernoulli_({1})",
    "random_integers": "xp.randint({1}, {2}, {0}, device=device)",
    "random_normal": "xp.randn({0}, device=device)",
    "random_uniform": "xp.rand({0}, device=device)",
    "relu": "xp.clamp_min({0}, 0{out})",
    "rms_norm": "F.rms_norm({0}, {1}.shape, {1}, 1e-5)",
    "rope": "xp.cat([(h := {0}.chunk(2, -1))[0] * {1} - h[1] * {2}, h[1] * {1} + h[0] * {2}], -1)",
    "slice": "{0}[{2}:{3}]",
    "softmax": "xp.softmax({0}, {last}{out})",
    "sort": "xp.sort({args})[0]",
    "squared_difference": "xp.sub({0}, {1}).square_()",
    "std": "xp.std({0}, {axis}, correction=0)",
    "sum": "xp.sum({0}, {axis}{out})",
    "take": "xp.index_select({0}, {2}, {1}{out})",
    "take_along_axis": "xp.gather({0}, {2}, {1})",
    "var": "xp.var({0}, {axis}, correction=0)",
    "vecdot": "xp.linalg.vecdot({0}, {1}, dim={2})",
    "vector_norm": "xp.linalg.vector_norm({0}, dim={axis})",
    "where": "xp.where({args})",
}

"""`torch.autocast("cuda")`, which PyTorch itself applies only to real CUDA tensors.

The lists are its documented ones, with the functions that are made of those.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from tltoolkit.emulation.pytorch.placement import Unseen, is_on_device, tensors_in

_NARROW = """
    __matmul__ __rmatmul__ addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d conv_transpose3d convolution einsum gru_cell linalg_matmul linalg_matrix_power
    linalg_multi_dot linalg_vecdot linear lstm_cell lstm gru rnn_relu rnn_tanh
    matmul matrix_power mm multi_head_attention_forward mv prelu
    rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
_WIDE = """
    __pow__ __rdiv__ __rpow__ __rtruediv__ acos arccos arcsin asin binary_cross_entropy_with_logits cdist cosh
    cosine_embedding_loss cosine_similarity cross_entropy cumprod cumsum dist erfinv exp expm1 group_norm
    gumbel_softmax hinge_embedding_loss huber_loss interpolate kl_div l1_loss layer_norm linalg_matrix_norm
    linalg_norm linalg_vector_norm local_response_norm log log10 log1p log2 log_softmax logsumexp margin_ranking_loss
    mse_loss multi_margin_loss multilabel_margin_loss nll_loss norm normalize pairwise_distance pdist poisson_nll_loss
    pow prod reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softmax softmin softplus special_erfinv
    special_expm1 special_log1p special_log_softmax special_logsumexp special_softmax square sum tan
    triplet_margin_loss
"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sample index_put scatter_add tensordot vdot"
_POLICIES = {name: names for names in (_NARROW, _WIDE, _WIDEST) for name in names.split()}


def cast(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a function on the card. One with an `out` or a `dtype` is left alone."""
    policy = _POLICIES.get(name)
    if not policy or not torch.is_autocast_enabled("cuda") or options.get("out") is not None or options.get("dtype"):
        return arguments, options
    with Unseen():
        is_narrow = policy is _NARROW
        if policy is _WIDEST:
            is_narrow = all(each.dtype != torch.float32 for each in tensors_in((*arguments, *options.values())))
        dtype = torch.get_autocast_dtype("cuda") if is_narrow else torch.float32

        def converted(tensor: Any) -> Any:
            is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64 and is_on_device(tensor)
            return tensor.to(dtype) if is_eligible else tensor

        arguments, options = tree_map_only(torch.Tensor, converted, (arguments, options))
    return arguments, options

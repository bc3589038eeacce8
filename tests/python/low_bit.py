"""A tensor subclass that works as torchao's 8-bit optimiser states do."""

import torch

aten = torch.ops.aten


class LowBit(torch.Tensor):
    """It has a code for each value, and a scale for each row."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, codes, scales):
        return cls._make_wrapper_subclass(cls, codes.shape, dtype=torch.float, device=codes.device)

    def __init__(self, codes, scales):
        self.codes, self.scales = codes, scales

    def __tensor_flatten__(self):
        return ["codes", "scales"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return LowBit(**parts)

    def values(self):
        return self.codes * self.scales

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        first, *rest = args
        if op is aten.is_pinned.default:
            return False
        if op is aten.copy_.default and not isinstance(first, LowBit):
            return first.copy_(rest[0].values())
        if op is aten.copy_.default:
            first.codes.copy_(rest[0].codes)
            first.scales.copy_(rest[0].scales)
            return first
        if op in (aten.detach.default, aten.slice.Tensor):
            return LowBit(op(first.codes, *rest), op(first.scales, *rest))
        if op is aten.view.default:
            return LowBit(first.codes.view(*rest), first.scales)
        raise NotImplementedError(op)


def low_bit(start=0, rows=4, device="cpu"):
    numbers = torch.arange(start, start + rows, device=device)[:, None]
    return LowBit((numbers * torch.tensor([1, -2, 3], device=device)).char(), numbers + 0.5)

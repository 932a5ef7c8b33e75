"""torch.compile's Inductor. A kernel's name lists the operators that were fused into it or that feed it."""

from tracelamp.model.meanings import Meaning
from tracelamp.readers.dialects.base import Dialect
from tracelamp.readers.dialects.costs import generated

_REDUCING = r"^triton_(red|per|spl)_"

DIALECT = Dialect(
    meanings={Meaning.GENERATED: r"^triton_((poi|red|per|spl|tem|for|unk)_|_?\d|$)"},
    kernel_categories={
        "attention": r"^triton_tem_\w*(attention|flex)",
        "convolution": r"^triton_tem_\w*convolution",
        "matmul": r"^triton_(tem_|b?mm)",
        "norm": rf"{_REDUCING}\w*((layer|rms|group|batch)_norm|mean_\w*rsqrt)",
        "reduction": _REDUCING,
        "elementwise": r"^triton_((poi|for)_|_?\d|$)",
    },
    costs=(generated.ARGUMENTS,),
)

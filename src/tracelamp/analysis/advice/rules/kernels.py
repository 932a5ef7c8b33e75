"""Rules for a busy device: kernels that would fuse, and kernels whose sizes use it badly."""

from dataclasses import dataclass

from tracelamp.analysis.advice.found import Found, a_step, about_kernels, least_gain
from tracelamp.analysis.advice.job import Job
from tracelamp.analysis.kernel_lines import kernel_name
from tracelamp.common.text import duration, size
from tracelamp.measures.waste import Waste
from tracelamp.measures.waste.spotted import Example
from tracelamp.model.meanings import Meaning
from tracelamp.model.summary import Works, heaviest

_WORTH_FIXING = 0.05
_WORTH_COMPILING = 0.1


@dataclass
class _Evidence:
    """The texts are for one step."""

    saved: Works
    least_gain_ns: float
    time: str
    count: str
    traffic: str  # Empty without shapes.
    example: Example

    @property
    def culprit(self) -> str:
        cost = self.example.cost
        return f"{cost.op} {cost.shape}".rstrip() if cost else kernel_name(self.example.kernel)

    def found(self, evidence: str, remedy: str, culprit: str = "") -> Found:
        return about_kernels(self.saved, evidence, remedy, self.least_gain_ns, culprit)


def _evidence(job: Job, kind: str, share: float = _WORTH_FIXING) -> _Evidence | None:
    tallies, least = job.waste.get(kind, []), least_gain(job, share)
    spent = [(window, tally.work) for window, tally in tallies]
    saved, traffic = (
        [(window, tally.of_sum(name)) for window, tally in tallies] for name in ("saved", "traffic")
    )
    if job.on_a_device(saved) < least:
        return None
    worst = max(saved, key=lambda pair: pair[1].time.sum())[0]
    return _Evidence(
        saved,
        least,
        f"{duration(job.on_a_device(spent))}{a_step(job)}",
        f"{max(job.on_a_device(spent, 'count'), 1):,.0f}",
        size(moved) if (moved := job.on_a_device(traffic)) else "",
        worst.measure(Waste).by_kind[kind].example,
    )


def manual_attention(job: Job) -> Found | None:
    if not (seen := _evidence(job, "attention")):
        return None
    fell_back = any(window.names_meaning(Meaning.UNFUSED_ATTENTION) for window, _ in seen.saved)
    moved = f", and moves {seen.traffic} of scores through memory" * bool(seen.traffic)
    return seen.found(
        f"Attention runs as separate matmuls and a softmax. That takes {seen.time}{moved}.",
        "No fused kernel took these inputs: torch.nn.attention.sdpa_kernel(SDPBackend.FLASH_ATTENTION) says why."
        if fell_back
        else 'Call F.scaled_dot_product_attention, or in transformers set attn_implementation="sdpa".',
    )


def unfused_elementwise(job: Job) -> Found | None:
    if not (seen := _evidence(job, "chains", _WORTH_COMPILING)):
        return None
    moved = f" Fused, they would move {seen.traffic} less." * bool(seen.traffic)
    return seen.found(
        f"{seen.count} chains of elementwise kernels take {seen.time}, each passing its result through memory.{moved}",
        "Use torch.compile, or fused operators such as F.rms_norm.",
    )


def repeated_conversion(job: Job) -> Found | None:
    layouts, copies = _evidence(job, "layouts"), _evidence(job, "conversions")
    if layouts and not (copies and job.on_a_device(copies.saved) > job.on_a_device(layouts.saved)):
        is_xla = heaviest(layouts.saved, "program") is not None
        how = "NHWC dimension numbers" if is_xla else ".to(memory_format=torch.channels_last)"
        return layouts.found(
            f"Convolutions turn their tensors into another layout and back, for {layouts.time}.",
            f"Keep the model and its input channels-last, as with {how}.",
        )
    if not (copies and copies.example.cost):
        return None
    given, made = copies.example.cost.converts
    return copies.found(
        f"{copies.count} copies turn tensors from {given} to {made} and back, or the like, for {copies.time}.",
        "Keep one type and layout through this code, or let torch.compile fuse the conversions into their neighbours.",
    )


def misaligned_matmul(job: Job) -> Found | None:
    if not (seen := _evidence(job, "misaligned")):
        return None
    cost = seen.example.cost
    why = f"has a size of {cost.misaligned:,}" if cost else "is made for such sizes"
    return seen.found(
        f"Matmuls whose rows are no multiple of 16 bytes miss the fast tensor-core kernels, for {seen.time}. "
        f"{seen.culprit} {why}.",
        "Pad that size, be it a vocabulary, a width or a sequence, to a multiple of 64.",
        seen.culprit,
    )


def partial_wave(job: Job) -> Found | None:
    if not (seen := _evidence(job, "waves")):
        return None
    blocks, processors = seen.example.blocks, seen.example.processors
    return seen.found(
        f"Matmuls that take {seen.time} leave their last wave mostly empty. {seen.culprit} has {blocks:,} blocks for "
        f"{processors} processors, so its last wave has {blocks % processors}.",
        "Change the batch or a width a little, so that the tiles come to just under a whole number of waves.",
        seen.culprit,
    )


def small_grid(job: Job) -> Found | None:
    if not (seen := _evidence(job, "blocks")):
        return None
    example = seen.example
    return seen.found(
        f"Kernels with too few blocks to fill the device take {seen.time}. {kernel_name(example.kernel)} has "
        f"{example.blocks} for {example.processors} processors.",
        "Give each more to do at once: a larger batch, a loop made into one batched call, or a long reduction split up.",
        seen.culprit,
    )

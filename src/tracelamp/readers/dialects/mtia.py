"""Meta's MTIA."""

from tracelamp.model.meanings import Meaning
from tracelamp.model.trace import Kind
from tracelamp.readers.dialects.base import Bookkeeping, ChromeEvent, Dialect

_NOT_KERNELS = {"event_wait": Kind.DEVICE_MARK, "event_record": Kind.DEVICE_MARK, "dma_request": Kind.MEMCPY}


def _kind(event: ChromeEvent) -> Kind | Bookkeeping | None:
    if event.category == "mtia_ccp_events":
        return _NOT_KERNELS.get(event.name, Kind.KERNEL)
    return Bookkeeping.SPAN if event.category in ("mtia_counters", "mtia_insight") else None


DIALECT = Dialect(meanings={Meaning.SYNC: r"^synchronizeStream"}, kind=_kind)

"""Turns whatever a job gives as a step's label into one, without ever raising."""

from tracelamp.capture.runtime.store import Store
from tracelamp.common.stages import UNLABELLED, Label, label_count, stage_name


def checked_label(store: Store, stage: object, batch_size: object, tokens: object) -> Label:
    """A wrong value is named by its type alone, so that it reaches no file or log."""
    if stage is None and batch_size is None and tokens is None:
        return UNLABELLED
    label = Label(stage_name(stage), label_count(batch_size), label_count(tokens))
    if None not in label:
        return label
    for field, given, kept in zip(label._fields, (stage, batch_size, tokens), label, strict=True):
        if kept is None and given is not None:
            store.note("bad-label", f"{field} given as a {type(given).__name__}")
    return label

"""Sets of the activities that can be paused."""

from tracelamp.common.runfolder import ACTIVITIES

Activities = frozenset[str]
NOTHING: Activities = frozenset()
EVERYTHING: Activities = frozenset(ACTIVITIES)
# With all of these paused no time is recorded, and the recording counts as suspended.
TIMED: Activities = EVERYTHING - {"memory"}

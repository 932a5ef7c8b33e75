"""Every finding there is. Codes are stable; docs/findings.md is generated from this table."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


class Entry(NamedTuple):
    severity: Severity
    counts: str
    meaning: str
    remedy: str


_RECORDING = {
    "profiler-fault": Entry(
        "error",
        "faults",
        "Part of the profiler failed inside the job. The job went on; the profile lacks that part.",
        "If the cause is the disk, choose another output folder. Otherwise report it as a bug.",
    ),
    "window-lost": Entry(
        "error",
        "windows",
        "A window was opened but not saved: its process was killed, its thread never ran again, or its folder "
        "became read-only.",
        "If the job ended early, ask for fewer steps, so that the window closes while the job is still working.",
    ),
    "write-failed": Entry(
        "error",
        "processes",
        "A process could not write to the run folder. The job went on, and what it recorded since is missing.",
        "Free some space, or choose another folder with -o.",
    ),
    "job-running": Entry(
        "info",
        "processes",
        "A process is still recording. Only its finished windows are read.",
        "Read the folder again when the window has closed.",
    ),
    "budget-reached": Entry(
        "warning",
        "windows",
        "Recording stopped at its time or size budget. Later work is not in the profile.",
        "Raise --max-seconds or --max-mb (max_seconds or max_mb in Python).",
    ),
    "window-cut": Entry(
        "info",
        "windows",
        "The job swapped tensors, as Module.to() can, which fails under torch's profiler. Recording "
        "stopped there until the next step.",
        "Convert the model before the work that you want to see.",
    ),
    "warm-up-only": Entry(
        "warning",
        "processes",
        "The job did not get past the skipped steps. This is its start, with one-off costs in it.",
        "Run more steps, or lower --skip.",
    ),
    "fewer-steps": Entry(
        "info",
        "processes",
        "The job ended before all the steps asked for were recorded.",
        "Run more steps, or lower --skip.",
    ),
    "imports-left-out": Entry(
        "info",
        "windows",
        "Time spent importing modules at start-up is not counted.",
        "Use python -X importtime to see it.",
    ),
    "other-thread-missed": Entry(
        "warning",
        "threads",
        "Another thread was working while the window was open. Its operators are not recorded: their time is in its lines.",
        "For its operators, open tracelamp.profile() or mark recorder.step() on that thread.",
    ),
    "other-profiler-active": Entry(
        "warning",
        "windows",
        "The job runs a profiler of its own, and only one can collect operators, so ours gave way.",
        "Turn the job's profiler off, or give its trace file to tracelamp report.",
    ),
    "operators-not-started": Entry(
        "warning",
        "windows",
        "Only Python lines were recorded. Starting torch's profiler would have initialised a GPU that "
        "the job had not touched.",
        "Wrap the work in tracelamp.profile().",
    ),
    "torch-left-out": Entry(
        "info",
        "windows",
        "XLA uses the GPU and torch does not. torch's profiler would have taken the GPU's tracing library from "
        "XLA's, so torch's operators were not recorded.",
        "None needed: their time is on their lines. Install a CPU build of torch to record both.",
    ),
    "gpu-tracer-contended": Entry(
        "warning",
        "windows",
        "Two profilers want the GPU's tracing library, which serves only the first. The other's kernels may be missing.",
        "Run without the other tool, such as Nsight. Beside JAX, keep torch off the GPU, and start JAX's devices first.",
    ),
    "tracer-stays-attached": Entry(
        "info",
        "windows",
        "CUPTI stays attached after a window, the warm-up window too, so later unrecorded steps may launch kernels "
        "more slowly than with no profiler.",
        "For a clean baseline, go by the steps before the first capture of a --standby run. From CUDA 12.6, "
        "TEARDOWN_CUPTI=1 detaches it.",
    ),
    "device-stuck": Entry(
        "error",
        "windows",
        "A device did not finish its work at a window's edge or a pause, so recording went on without waiting. "
        "Kernels that had not finished are missing.",
        "Look for a collective that another rank never joined, with tracelamp ctl stacks, or for a device error in the "
        "job's log.",
    ),
    "replays-not-steps": Entry(
        "warning",
        "processes",
        "The job went on replaying a graph that holds no call of its model and no update, so those replays were not "
        "counted as steps.",
        "Mark steps with recorder.step(), or open tracelamp.profile() around the replays alone.",
    ),
    "steps-before-graph": Entry(
        "warning",
        "processes",
        "Some recorded steps ran eagerly, before the job began to replay a graph of them. Its later steps differ.",
        "Raise --skip past the job's warm-up, or give neither --skip nor --steps.",
    ),
    "line-tracer-yielded": Entry(
        "warning",
        "windows",
        "A debugger or coverage tool owns Python's trace hook, so lines are missing or are def lines.",
        "Run without that tool, or on Python 3.12 or later, where both can trace.",
    ),
    "line-tracer-interrupted": Entry(
        "warning",
        "windows",
        "Python switched line tracing off, as it does on a RecursionError, even one that the job catches, and on "
        "sys.settrace(None). From there to the next step, work has no line.",
        "Avoid reaching the recursion limit, or run on Python 3.12 or later.",
    ),
    "python-slowed": Entry(
        "warning",
        "windows",
        "Tracing lines slowed the job's Python. Its calibrated cost is taken out, but lines that run no operator "
        "may still look slower than they are.",
        "Go by the unrecorded steps' time, as diff does. On Python 3.12 or later tracing costs less.",
    ),
    "line-tracer-shared": Entry(
        "info",
        "windows",
        "A debugger or coverage tool traced the job too. Lines are exact; Python time includes its cost.",
        "Run without that tool for true Python times.",
    ),
    "hook-unavailable": Entry(
        "warning",
        "hooks",
        "A framework hook that tracelamp uses has moved in this release, so what it gives is missing.",
        "Upgrade tracelamp. Steps can always be marked with recorder.step().",
    ),
    "sampling-stopped": Entry(
        "warning",
        "processes",
        "The sampler failed, so the whole run's wall time ends early.",
        "Report it as a bug. --no-sample turns the sampler off.",
    ),
    "samples-biased": Entry(
        "info",
        "processes",
        "Other threads were busy or a window was open, so Python that runs for under 5 ms is counted "
        "to the next operator's line in the wall time. Phases are not affected.",
        "Go by the host metric for such lines.",
    ),
    "samples-cut": Entry(
        "info",
        "processes",
        "Some sampled stacks were too deep, or too many, to keep whole. Their time is on an outer line.",
        "None needed.",
    ),
    "samples-left-out": Entry(
        "info",
        "processes",
        "The run has more samples than are read at once, so later ranks have no wall time.",
        "Give the folder of the process that you want.",
    ),
    "bad-label": Entry(
        "warning",
        "labels",
        "A step or span was given a label of the wrong type. That label is left out.",
        "Pass a string, an enum member or None as a name, and a whole number as a count.",
    ),
    "paused": Entry(
        "info",
        "pauses",
        "Recording was paused. What ran then is left out, and that time is neither idle nor in a step's time.",
        "None needed. A masked collector ran on, so it still cost time and space.",
    ),
    "resumed-late": Entry(
        "warning",
        "windows",
        "Recording was resumed where torch cannot be switched on, such as inside backward, so it stayed paused longer.",
        "Resume before that call begins.",
    ),
    "unknown-activity": Entry(
        "warning",
        "calls",
        "pause() or resume() was given a name that is no activity, and ignored it.",
        "Pass ops, device, python or memory, or nothing for all.",
    ),
    "control-unavailable": Entry(
        "warning",
        "processes",
        "The control socket could not be made, so tracelamp capture and ctl could reach the job only by its folder.",
        "Make /tmp writable for the job.",
    ),
    "slow-step": Entry(
        "warning",
        "steps",
        "Some steps took far longer than usual.",
        "See the line named for each. The window after it shows the next steps in full.",
    ),
    "windows-rotated": Entry(
        "info",
        "windows",
        "Older windows of --every or --on-slow were deleted, to keep to the budget.",
        "Raise --keep or --keep-mb to keep more.",
    ),
    "no-window": Entry(
        "info",
        "processes",
        "A process was in standby and recorded no window, so only its step times are known.",
        "Ask for one while the job runs, with tracelamp capture.",
    ),
    "clock-uncertain": Entry(
        "warning",
        "windows",
        "The framework's clock could not be matched closely to ours. Short operators may have a "
        "neighbouring line.",
        "Record again. This happens when the system clock is set during the window.",
    ),
    "steps-not-recognised": Entry(
        "error",
        "loops",
        "A Lightning loop ran, and none of its actions was recognised as a step.",
        "Upgrade tracelamp, and report these names if that does not help.",
    ),
    "no-step-left": Entry(
        "warning",
        "loops",
        "A Lightning fit resumed from a checkpoint that had already reached its last step, so it ran none.",
        "Raise max_steps or max_epochs, or resume from an earlier checkpoint.",
    ),
    "annotation-in-jit": Entry(
        "warning",
        "lines",
        "A TraceAnnotation is inside a function that JAX traces. It times that tracing, and owns no kernel.",
        "Use jax.named_scope or tracelamp.span there, and read it with tracelamp top --by module.",
    ),
    "xla-server-open": Entry(
        "warning",
        "servers",
        "XLA's profiler server was started as asked. It listens on every interface, with no authentication.",
        "Keep that port behind a firewall.",
    ),
    "process-left-out": Entry(
        "info",
        "processes",
        "A process ran operators while others ran the job's steps, so it is not counted as a rank.",
        "Give its own subfolder as PATH to read it.",
    ),
}

_READING = {
    "truncated": Entry(
        "error",
        "files",
        "The file is cut off or damaged. Every whole event before that point is kept; totals are too low.",
        "Copy the file again, or let the job finish writing it.",
    ),
    "events-dropped": Entry(
        "error",
        "events",
        "Some events could not be read or have no usable time. They are in no total.",
        "Record again. If the file was edited or copied as text, use the original.",
    ),
    "json-repaired": Entry(
        "warning",
        "repairs",
        "The file is not valid JSON and was mended as it was read. No event was lost to that.",
        "None needed, though mended names may differ from the originals.",
    ),
    "impossible-duration": Entry(
        "error",
        "events",
        "Some events have a negative or absurd duration or start. They are in no total.",
        "Record again. This is usually a clock fault in the GPU driver's tracing library.",
    ),
    "unfinished-spans": Entry(
        "warning",
        "spans",
        "Some spans were open when recording started or stopped, so their length is not known.",
        "Start and stop recording between steps.",
    ),
    "ranges-not-nested": Entry(
        "info",
        "ranges",
        "Ranges that were started and ended by id overlap, so they are on a track of their own and own no kernel.",
        "Use push and pop for ranges that should own kernels.",
    ),
    "launches-relinked": Entry(
        "info",
        "calls",
        "The collector gave some runtime calls or kernels a wrong time, thread or id. They were linked by what else "
        "the trace says.",
        "None needed.",
    ),
    "clocks-disagree": Entry(
        "warning",
        "events",
        "The device's clock and the host's disagree. Device time is right, but idle time, launch delays and the "
        "critical path cannot be trusted.",
        "Record again. If it stays, upgrade the GPU's tracing library, or record a shorter window.",
    ),
    "collector-blocked": Entry(
        "warning",
        "pauses",
        "The collector's own work held a runtime call while the device was idle. That is not the job's doing, and is "
        "in none of this rank's periods. Other ranks' waits for it still count as theirs.",
        "Give the profiler a warm-up step, so that it gets its buffers before the window.",
    ),
    "event-cap": Entry(
        "error",
        "files",
        "The collector reached its buffer or event limit and stopped early. Later work is missing.",
        "Record fewer steps, or raise the limit in the file that KINETO_CONFIG names: ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB, "
        "or on ROCm ROCTRACER_MAX_EVENTS.",
    ),
    "events-may-be-lost": Entry(
        "warning",
        "files",
        "The collector's own diagnostics say that some events may be missing.",
        "Open the report's diagnostics page in the collector's viewer. Let the job exit normally.",
    ),
    "events-not-read": Entry(
        "info",
        "events",
        "The file has kinds of event that tracelamp does not read. They are in no table or total.",
        "Open the file itself in Perfetto, or in its profiler's own viewer, to see them.",
    ),
    "file-skipped": Entry(
        "info",
        "files",
        "Some files were skipped: they are not traces, repeat other files, or are archives inside a folder.",
        "Name a file directly to read an archive, or to learn more about any other.",
    ),
    "trace-repeated": Entry(
        "info",
        "traces",
        "Some traces are copies or exports of others that were given. Each is counted once.",
        "None needed. To read a copy, name it alone.",
    ),
    "not-a-rank": Entry(
        "info",
        "files",
        "Some traces are of graph captures, or of a process that runs no model, such as a server's front end. "
        "They are in no total.",
        "Name a file alone to read it for itself.",
    ),
    "copy-read": Entry(
        "warning",
        "files",
        "A trace could not be read, so the lesser copy that its profiler wrote beside it was read in its place.",
        "Copy the trace again, if there is a whole one.",
    ),
    "file-unreadable": Entry(
        "error",
        "files",
        "Some traces could not be read. Their work is in no total.",
        "Name a file directly to see the whole error.",
    ),
}

_AUDIT = {
    "allocation-failed": Entry(
        "warning",
        "allocations",
        "The snapshot's history has a request that the device had no memory for.",
        "See what held the memory at the peak, by kind and by line.",
    ),
    "nothing-recorded": Entry(
        "error",
        "traces",
        "The trace holds no operator, Python or device work: the profiler was not recording while "
        "the job worked.",
        "Record with tracelamp run. With torch.profiler, enable the CPU activity and check that the "
        "schedule's active steps cover the work.",
    ),
    "no-device-events": Entry(
        "error",
        "traces",
        "Device activity was asked for or kernels were launched, yet there is no device event. "
        "The device was not idle: its tracing failed.",
        "Check that CUPTI (or roctracer, or PTI) matches the driver, that profiling is permitted, and "
        "that no other profiler such as Nsight or DCGM holds it.",
    ),
    "kernels-missing": Entry(
        "error",
        "launches",
        "Some launches have no kernel, and not just at the window's end. Device time is too low.",
        "Record fewer steps, so that the device buffer does not fill. If they are the first of a later window, the cause "
        "is CUPTI 12.6 to 13.0: use a build of torch for CUDA 13.1 or later.",
    ),
    "graph-incomplete": Entry(
        "error",
        "replays",
        "The host waited long after a graph's last recorded kernel, so its replay is incomplete. The device was not "
        "idle.",
        "CUPTI misses all but the first pass of a loop in a graph. Record once with graphs off.",
    ),
    "stream-overlap": Entry(
        "warning",
        "windows",
        "Much work overlaps on one stream, which runs in order. Its times or its streams are wrong, or the trace "
        "holds it twice.",
        "Go by busy time and not by sums. If the file was merged or converted, use the original.",
    ),
    "beyond-trace": Entry(
        "warning",
        "kernels",
        "One kernel goes on long after the rest of the trace, unlike its other runs. It hung, or its end is wrong.",
        "Record again, and leave its step out with --step meanwhile.",
    ),
    "rank-without-work": Entry(
        "warning",
        "ranks",
        "A rank ran no operator or kernel, while others did.",
        "Check that its profiler recorded its working thread, or leave it out with --rank.",
    ),
    "unknown-framework": Entry(
        "info",
        "traces",
        "The trace is of no framework that tracelamp knows. Its spans count as operators, by self time, and it is"
        " not judged.",
        "For a machine-learning job, record with tracelamp run.",
    ),
    "launches-missing": Entry(
        "warning",
        "device events",
        "Some device work inside the window has no launch. It is counted, under [no launch].",
        "Record CPU activity too, in the process that launches the work.",
    ),
    "threads-left-out": Entry(
        "info",
        "threads",
        "Some threads have spans but run no operator or step, so their time is not in the host total.",
        "See their spans in the table spans of tracelamp sql, or in a Perfetto export.",
    ),
    "ragged-edge": Entry(
        "info",
        "events",
        "Some device work was launched before the window opened, or ran after it closed. This is normal.",
        "Synchronise the device before starting and stopping to avoid it.",
    ),
    "graph-capture-missing": Entry(
        "warning",
        "replays",
        "Kernels replayed from a CUDA or HIP graph have no operator, module or line of their own.",
        "Record the capture too, or add a trace of it with stacks and shapes. Given --enable-profile-cuda-graph and "
        "SGLANG_GRAPH_BATCH_CAPTURE=1, SGLang writes them to $SGLANG_TORCH_PROFILER_DIR/graph_capture_profile. "
        "Or turn graphs off, as with --enforce-eager.",
    ),
    "above-peak": Entry(
        "info",
        "rows",
        "By their shapes, some operators ran faster than the device can, so they get no share of its peak.",
        "Above memory's peak, their data was probably in a cache. Otherwise check --peak-tflops and --peak-gbps.",
    ),
    "graph-capture-mismatch": Entry(
        "warning",
        "replays",
        "No graph capture that was given matches these replays, so none was used for them.",
        "Give the capture from the same model, settings and batch size.",
    ),
    "graph-matched-by-position": Entry(
        "info",
        "replays",
        "The graph capture does not name its kernels, so replays were matched to it by their count and order alone.",
        "Make sure that the capture is from the same model and settings.",
    ),
    "counter-ranges": Entry(
        "info",
        "ranges",
        "This trace has hardware counter ranges in place of kernels, so it has no device times.",
        "Record without the CUPTI range profiler to time kernels.",
    ),
    "rank-lost": Entry(
        "error",
        "ranks",
        "The run's manifests promise ranks that have no finished window. Totals leave them out.",
        "Copy every host's subfolders into the run folder, and check those ranks' logs.",
    ),
    "rank-missing": Entry(
        "warning",
        "ranks",
        "The job had more ranks than were read. Totals cover only those present.",
        "Give every rank's file, unless this sample is what you meant.",
    ),
    "rank-duplicate": Entry(
        "warning",
        "processes",
        "Several processes claim the same rank. The later ones were given unused rank numbers.",
        "Keep each job's traces in a folder of its own.",
    ),
    "several-jobs": Entry(
        "warning",
        "jobs",
        "These traces are of different jobs, by their world sizes, their dates or their run folders.",
        "Give one job's files at a time. To compare two, use tracelamp diff.",
    ),
    "collectives-unmatched": Entry(
        "info",
        "calls",
        "Some collectives were not found on another rank, so they say nothing about clocks or who is late.",
        "Record the same steps on every rank.",
    ),
    "ranks-unlike": Entry(
        "info",
        "kinds",
        "Ranks do different work, as a pipeline's stages do. Each is compared only with its like.",
        "None needed. Use --rank to read one kind alone.",
    ),
    "no-steps": Entry(
        "info",
        "ranks",
        "No steps were marked or detected. All work is under [no step].",
        "Mark steps with recorder.step(), or with step() of torch.profiler.",
    ),
    "steps-inferred": Entry(
        "info",
        "steps",
        "The trace marks no steps, so they were inferred.",
        "If these are not your steps, name the annotation that is, with --step-range.",
    ),
    "step-cut-short": Entry(
        "info",
        "steps",
        "A window opened or closed in the middle of a step. That step is left out of means.",
        "None needed.",
    ),
    "unrecorded-work": Entry(
        "info",
        "windows",
        "The device was busy with work that the trace lacks. That is not idle time, and at a window's start it is in "
        "no step.",
        "None needed at a window's start. Later, look for another process on the device.",
    ),
    "no-python-stacks": Entry(
        "info",
        "traces",
        "The trace has no Python stacks, so it names operators and kernels but no lines or modules.",
        "Record with tracelamp run for exact lines, or pass with_stack=True to torch.profiler.",
    ),
    "def-lines-only": Entry(
        "info",
        "traces",
        "Each line is where its function is defined, not the line that ran: the trace has no more.",
        "Record with tracelamp run for exact lines.",
    ),
    "no-hlo-metadata": Entry(
        "warning",
        "programs",
        "Some compiled programs carry no source locations, so their thunks have no lines.",
        "With torch_xla, set XLA_HLO_DEBUG=1 before the job starts, as tracelamp run does. "
        "With JAX, keep enable_hlo_proto on.",
    ),
    "owners-inferred": Entry(
        "info",
        "traces",
        "Thunks that XLA added, kernels that fuse several lines, and sampled Python have inferred owners.",
        "See them apart with tracelamp top --by line,link.",
    ),
    "command-buffers": Entry(
        "warning",
        "kernels",
        "Some kernels ran inside XLA command buffers, which hide the instruction that launched them.",
        "Record with XLA_FLAGS=--xla_gpu_enable_command_buffer= to turn those off.",
    ),
    "xla-json-fallback": Entry(
        "info",
        "files",
        "This is XLA's JSON copy of a trace, which lacks its programs and so most source lines.",
        "Give the .xplane.pb file that was written beside it.",
    ),
    "torch-time-left-out": Entry(
        "info",
        "windows",
        "XLA's CPU thunks make device the default metric, which leaves out torch's operators.",
        "See those with --metric host.",
    ),
    "recompiled": Entry(
        "warning",
        "compilations",
        "Some functions were compiled again after their first use.",
        "Keep their arguments' shapes, types and static values the same. For JAX, jax_explain_cache_misses says why.",
    ),
    "compiled-lines-missing": Entry(
        "info",
        "compilations",
        "Kernels from torch.compile have the line of the compiled function, and not their own.",
        "Record with tracelamp run --compiled-lines, or INDUCTOR_PROVENANCE=1. Inductor then compiles afresh, once.",
    ),
    "low-coverage": Entry(
        "warning",
        "keys",
        "Much of the time has no owner, so tables by that key explain only part of it.",
        "See the bracketed rows of tracelamp top. Record CPU activity and whole steps.",
    ),
    "stacks-cut": Entry(
        "warning",
        "exports",
        "Spelling out stacks this deep would take gigabytes, so the deepest frames became one. "
        "The total is unchanged.",
        "Export to SVG or Perfetto, which keep every level.",
    ),
    "coverage-below-minimum": Entry(
        "error",
        "keys",
        "Coverage is below the minimum given with --min-coverage.",
        "See the bracketed rows of tracelamp top, and the other findings.",
    ),
}

_COMPARING = {
    "run-failed": Entry(
        "warning",
        "runs",
        "A job failed, so only what it did until then is compared.",
        "tracelamp report says how it failed.",
    ),
    "too-few-steps": Entry(
        "warning",
        "comparisons",
        "There are too few like steps to tell a change from noise.",
        "Record at least 3 steps of the same stage and batch size on each side; 20 give much tighter margins.",
    ),
    "steps-unmatched": Entry(
        "warning",
        "steps",
        "Some steps have too few of their stage and batch size on the other side, and are left out.",
        "Record both sides under the same load.",
    ),
    "hardware-differs": Entry(
        "warning",
        "comparisons",
        "The two were recorded on different hardware, so a change may not be the code's.",
        "Record both on one machine.",
    ),
    "machine-speed-differs": Entry(
        "warning",
        "comparisons",
        "The same operators on the same shapes ran at another speed. That is put down to the machine, and the "
        "verdict is net of it.",
        "If you changed what touches every operator, such as the memory layout, give --raw on a quiet machine.",
    ),
    "page-faults-differ": Entry(
        "warning",
        "comparisons",
        "One run had more page faults, which slowed operators that did not change. The margins allow for that.",
        "For tighter ones, record both with the GLIBC_TUNABLES that docs/diff.md gives.",
    ),
    "options-differ": Entry(
        "warning",
        "comparisons",
        "The two were recorded with different options or software, which take different amounts of time.",
        "Record both in the same way, unless that is the change.",
    ),
}

_PREDICTING = {
    "waits-inferred": Entry(
        "info",
        "waits",
        "The trace does not say what some streams and calls waited for, so that was inferred from their order and timing.",
        "Record sync events, as tracelamp run does on CUDA: torch.profiler takes "
        "_ExperimentalConfig(enable_cuda_sync_events=True).",
    ),
    "prediction-uncertain": Entry(
        "warning",
        "reasons",
        "The replay lacks part of the job, so the prediction may be off.",
        "Give every rank's trace, of whole steps, with the host's activity and the device's.",
    ),
}

SECTIONS = {
    "While recording": _RECORDING,
    "While reading": _READING,
    "From the audit": _AUDIT,
    "From diff": _COMPARING,
    "From whatif": _PREDICTING,
}
CATALOGUE = {code: entry for section in SECTIONS.values() for code, entry in section.items()}

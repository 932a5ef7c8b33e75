"""The JSON of the public contract. Keys may be added, and never removed or changed."""

import json
import math
from dataclasses import asdict
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from tracelamp.analysis.check import Verdict
from tracelamp.analysis.compiled import Compiled
from tracelamp.analysis.ranks.cluster import Cluster
from tracelamp.analysis.report import MOST_RATES, Report
from tracelamp.analysis.top import Top
from tracelamp.common.findings import Finding
from tracelamp.common.runfolder import CompileCause
from tracelamp.measures.launch_sizes import LaunchSize

if TYPE_CHECKING:
    from tracelamp.analysis.sql import Answer
    from tracelamp.analysis.whatif import WhatIf


def document(findings: list[Finding], **content: Any) -> dict[str, Any]:
    return {"schema": 1, **content, "findings": [finding.as_json() for finding in findings]}


def text(content: dict[str, Any]) -> str:
    """ASCII only, so that no name can reach a terminal as a control character."""
    return json.dumps(content, indent=2, default=str)


def _rows(table: Top) -> list[dict[str, Any]]:
    names = (*table.keys, *table.value_names)
    return [dict(zip(names, (*row.owners, *table.values(row)), strict=True)) for row in table.rows]


def _launches(launches: dict[str, LaunchSize]) -> list[dict[str, Any]]:
    return [{"kernel": kernel, **known._asdict()} for kernel, known in sorted(launches.items())]


def top(table: Top, findings: list[Finding], launches: dict[str, LaunchSize]) -> dict[str, Any]:
    total = {"total_bytes" if table.metric == "memory" else "total_ns": table.total_ns}
    of_kernels = {"launches": _launches(launches)} if launches else {}
    left_out = table.rest.count if table.rest else 0
    return document(
        findings, metric=table.metric, **total, rows=_rows(table), rows_left_out=left_out, **of_kernels
    )


def report(summary: Report) -> dict[str, Any]:
    return document(
        summary.findings,
        metric=summary.metric,
        total_ns=0 if summary.metric == "memory" else summary.total_ns,
        coverage=summary.coverage,
        ranks=[asdict(rank) for rank in summary.ranks],
        top={key: _rows(table) for key, table in summary.tops.items()},
        thunks=summary.compiled and _thunks(summary.compiled),
        compilations=[
            {
                "function": made.function,
                "count": made.times,
                "time_ns": made.duration,
                "line": made.line or None,
                "graph_breaks": list(map(_cause, made.graph_breaks)),
                "recompiles": list(map(_cause, made.recompiles)),
            }
            for made in summary.compilations
        ],
        stages=[asdict(row) for row in summary.stages],
        step_log=[asdict(run) for run in summary.runs],
        whole_run=summary.run_time and asdict(summary.run_time),
        failure=summary.failed and asdict(summary.failed),
        memory_growth=summary.growth and asdict(summary.growth),
        recomputation=summary.recomputation and asdict(summary.recomputation),
        breakdown=summary.breakdown and asdict(summary.breakdown),
        rates=[asdict(rate) for rate in summary.rates[:MOST_RATES]],
        categories=[asdict(row) for row in summary.categories],
        roofline=[asdict(rate) for rate in summary.roofline[:MOST_RATES]],
        utilisation=summary.utilisation and asdict(summary.utilisation),
        launches=_launches(summary.launches),
        collectives=[asdict(rate) for rate in summary.collectives[:MOST_RATES]],
        copies=[asdict(rate) for rate in summary.copies],
        memory=[
            {key: value for key, value in asdict(use).items() if key != "curve"} for use in summary.memory
        ],
        verdict=summary.diagnosis.verdict,
        bottleneck=asdict(summary.diagnosis.bottleneck),
        idle_gaps=[asdict(gap) for gap in summary.idle_gaps],
        healthy=summary.diagnosis.healthy,
        advice=[asdict(advice) for advice in summary.diagnosis.advice],
        stragglers=[asdict(late) for late in summary.cluster.stragglers] if summary.cluster else [],
        cluster=summary.cluster and _cluster(summary.cluster),
    )


def _cluster(cluster: Cluster) -> dict[str, Any]:
    return {
        "matched_by": cluster.matched_by,
        "confidence": cluster.confidence,
        "clocks": [asdict(clock) for clock in cluster.clocks],
        "collectives": [asdict(known) for known in cluster.collectives],
    }


def _cause(cause: CompileCause) -> dict[str, Any]:
    return {
        "line": cause.line,
        "source": cause.source,
        "reason": cause.reason,
        "count": cause.times,
        "time_ns": cause.duration_ns,
    }


def _thunks(compiled: Compiled) -> dict[str, Any]:
    fusions = [
        {**asdict(fusion), "contents": [{"op": op, "line": line} for op, line in fusion.contents]}
        for fusion in compiled.fusions
    ]
    return {"direct": compiled.direct_share, "inferred": compiled.inferred_share, "fusions": fusions}


def whatif(prediction: "WhatIf") -> dict[str, Any]:
    return document(
        prediction.findings,
        measured_ns=prediction.measured_ns,
        predicted_ns=prediction.predicted_ns,
        gain_ns=prediction.gain_ns,
        bottleneck=asdict(prediction.bottleneck),
    )


def check(verdict: Verdict) -> dict[str, Any]:
    return document(verdict.findings, passed=verdict.passed, coverage=verdict.coverage)


def sql(answer: "Answer", findings: list[Finding]) -> dict[str, Any]:
    columns = answer.distinct_columns
    rows = [dict(zip(columns, map(_plain, row), strict=True)) for row in answer.rows]
    return document(findings, columns=columns, rows=rows)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Decimal):
        return float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value

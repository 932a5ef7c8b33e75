"""Spellings stay in readers/dialects, and mean there what they should."""

import ast
import re

import pytest
from support import ROOT

from tracelamp.model.meanings import Meaning
from tracelamp.readers import dialects

LATER_PACKAGES = ("model", "attribution", "measures", "loading", "analysis", "render")
SPELLING = re.compile(
    r"\b(cuda|cu[A-Z]|hip[A-Z]|[nrxh]ccl|gloo|aten::|at::|c10|autograd::|Memcpy|Memset|[DH]to[DH]|Pjit|ProfilerStep)"
    r"|gemm|cutlass|cudnn|triton|nn\.Module|Optimizer\.|DataLoader|step\\?\[|execute_|async_llm|-TP-|-start\b|-done"
    r"|user_annotation|cpu_op|python_function|\b[AHV]100|\bMI\d"
)


def spellings_in(source):
    """A string of several words is a message or a docstring, which may name anything."""
    tree = ast.parse(source)
    in_messages = {
        id(part)
        for node in ast.walk(tree)
        if isinstance(node, ast.JoinedStr) and len(ast.unparse(node).split()) > 3
        for part in node.values
    }
    texts = (
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in in_messages
    )
    return [text for text in texts if len(text.split()) < 4 and SPELLING.search(text)]


def test_the_search_finds_spellings_and_passes_over_messages():
    source = 'name.startswith("aten::") or f"ProfilerStep#{n}" or "Give the DataLoader more workers."'
    assert sorted(spellings_in(source)) == ["ProfilerStep#", "aten::"]


@pytest.mark.parametrize("package", LATER_PACKAGES)
def test_no_later_stage_knows_a_spelling(package):
    files = list((ROOT / "src/tracelamp" / package).rglob("*.py"))
    found = {path.name: texts for path in files if (texts := spellings_in(path.read_text()))}
    assert files and found == {}


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("cudaLaunchKernelExC", Meaning.LAUNCH),
        ("hipExtModuleLaunchKernel", Meaning.LAUNCH),
        ("urEnqueueKernelLaunch", Meaning.LAUNCH),
        ("hipGraphLaunch", Meaning.LAUNCH | Meaning.GRAPH_LAUNCH),
        ("Memcpy DtoH (Device -> Pageable)", Meaning.PAGEABLE | Meaning.TO_HOST),
        ("all-reduce-start.3", Meaning.ASYNC_START),
        ("ampere_sgemm_128x64_nn", Meaning.FP32_MATMUL),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tf32", Meaning.TF32_MATMUL),
        ("aten::addmm", Meaning.BUILT_IN | Meaning.MATRIX_PRODUCT),
        ("my_own_range", 0),
    ],
)
def test_meanings(name, meaning):
    assert dialects.meaning_of(name) == meaning

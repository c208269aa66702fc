from pathlib import Path

from bench.cases import SUITES, Case, cases_of

ALL = [case for suite in SUITES.values() for model in suite for case in cases_of(model, None)]


def test_a_case_is_read_back_from_its_engine():
    for case in ALL:
        assert Case.parse(Path(case.engine(Path(), "best").stem).stem) == case


def test_a_library_model_also_runs_at_an_odd_size():
    assert [(case.batch, case.size) for case in cases_of("timm.any", None)] == [(1, 224), (8, 224), (32, 224), (8, 233)]
    assert cases_of("timm.any", [2]) == [Case("timm.any", 2)]

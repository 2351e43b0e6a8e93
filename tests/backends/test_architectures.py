"""What a source build makes of TORCH_CUDA_ARCH_LIST."""

import subprocess

import pytest
from support import ROOT


def expand(wanted, folder):
    script = folder / "expand.cmake"
    script.write_text(f"""
        cmake_minimum_required(VERSION 3.26)
        include({ROOT}/cmake/Architectures.cmake)
        expand_architectures("{wanted}" "100;120;75;80;86;87;89;90" codes)
        message(STATUS "${{codes}}")
    """)
    return subprocess.run(["cmake", "-P", script], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("wanted", "codes"),
    [
        ("9.0 9.0+PTX", "sm_90;compute_90"),
        ("9.0a", "sm_90a"),
        ("Turing;Ampere", "sm_75;compute_75;sm_80;sm_86;compute_86"),
        ("Ampere+Tegra", "sm_87"),
        ("Pascal;Volta;8.0", "sm_80"),
        ("7.0", "compute_75"),
        ("Blackwell", "sm_100;compute_100;sm_120;compute_120"),
        ("13.0", "compute_120"),
    ],
)
def test_names_and_numbers(wanted, codes, tmp_path):
    assert expand(wanted, tmp_path).stdout == f"-- {codes}\n"


def test_an_unknown_entry_is_named(tmp_path):
    result = expand("9.0;Fermi", tmp_path)
    assert result.returncode != 0
    assert "'Fermi'" in result.stderr

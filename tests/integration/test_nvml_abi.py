import importlib.metadata
import os
import subprocess

from harness import ROOT


def test_our_declarations_of_nvml_match_nvidias_header():
    (header,) = (
        file.locate() for file in importlib.metadata.files("nvidia-nvml-dev") if file.name == "nvml.h"
    )
    flags = [
        "-std=c++20",
        "-fsyntax-only",
        "-Wno-deprecated-declarations",
        "-I",
        ROOT / "include",
        "-isystem",
        header.parent,
    ]
    subprocess.run(
        [os.environ.get("CXX", "c++"), *flags, ROOT / "tests/fake_gpu/nvml_abi_check.cpp"], check=True
    )

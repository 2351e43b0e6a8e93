"""`python -m flaggems_cpp` runs a program as `python` would, with the override on."""

import os
import sys
import textwrap

import pytest
from support import run_python


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, *how, **options):
        (tmp_path / "program.py").write_text(textwrap.dedent(source))
        return run_python(*(how or ("-m", "flaggems_cpp", "program.py")), **options)

    return run


def table(result):
    return [line.split() for line in result.stderr.splitlines()]


@pytest.mark.parametrize(
    "how",
    [
        ["-m", "flaggems_cpp", "program.py"],
        ["-m", "flaggems_cpp", "-m", "program"],
        ["-Bmflaggems_cpp", "program.py"],
    ],
)
def test_an_unchanged_program_runs_with_the_override(launch, tmp_path, how):
    (tmp_path / "sibling.py").write_text("STATUS = 3")
    source = """
        import sys, torch, sibling
        print(__name__, sys.argv[1:], torch.unique(torch.tensor([2, 2])).tolist())
        torch.unique(torch.ones(0))
        sys.exit(sibling.STATUS)
    """
    result = launch(source, *how, "-h", "a", check=False)
    assert (result.returncode, result.stdout) == (3, "__main__ ['-h', 'a'] [2]\n")
    assert ["unique", "1", "1"] in table(result)


def test_the_program_sees_what_plain_python_shows_it(launch, tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/sitecustomize.py").write_text("MARK = 'own'")
    source = """
        import sys, sitecustomize
        print(sys.path, sys.argv, sys.flags, sys.warnoptions, sitecustomize.MARK, sorted(globals()))
        print("torch" in sys.modules, "flaggems_cpp" in sys.modules)
    """
    path = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "extra"), *sys.path[1:]])}
    options = ["-O", "-W", "ignore"]
    plain = launch(source, *options, "program.py", "x", **path)
    launched = launch(source, *options, "-m", "flaggems_cpp", "program.py", "x", **path)
    assert launched.stdout == plain.stdout


@pytest.mark.parametrize("first", ["torch", "flaggems_cpp"])
def test_the_program_imports_torch_first_and_stays_main(launch, first):
    result = launch(f"""
        import atexit, os, pickle
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
        import {first}
        import torch, flaggems_cpp

        class Own:
            pass

        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))).__name__))
        print(torch.get_num_threads(), flaggems_cpp.is_enabled())
    """)
    assert result.stdout == "1 True\nOwn\n"


def test_every_process_is_served_and_counted(launch):
    result = launch("""
        import torch

        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 3

            def __getitem__(self, _):
                return len(torch.tensor([[4.0], [torch.nan], [4.0]]).unique(dim=0))

        def work(rank):
            assert Rows()[rank] == 2

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                options = {"num_workers": 1, "multiprocessing_context": method}
                assert list(torch.utils.data.DataLoader(Rows(), None, **options)) == [2] * 3
            torch.multiprocessing.spawn(work)
    """)
    assert table(result).count(["unique_dim", "7", "0"]) == 1


def test_the_ranks_of_torchrun_are_served_and_counted(launch):
    how = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    source = "import torch; torch.ones(2).unique()"
    result = launch(source, "-m", "flaggems_cpp", *how, "--nproc-per-node=2", "program.py")
    assert [row for row in table(result) if row[:1] == ["unique"]] == [["unique", "2", "0"]]


def test_another_module_may_import_the_package(launch, tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/__init__.py").write_text("import flaggems_cpp")
    (tmp_path / "tool/__main__.py").write_text("import flaggems_cpp as f; print(f.is_enabled())")
    assert launch("", "-m", "tool", "program.py").stdout == "False\n"


def test_a_missing_script_is_named():
    result = run_python("-m", "flaggems_cpp", "absent.py", check=False)
    assert result.returncode == 2
    assert "found no script 'absent.py'" in result.stderr

"""The examples, the demo, and the code in the manual. Each checks its own results."""

import doctest
import re
import runpy

import pytest
from support import ROOT, run_python, torchrun


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("weld_mesh", "27648 corners -> 4608 vertices"),
        ("voxel_pooling", "100000 points -> "),
        ("coalesce_edges", "200000 edges -> "),
        ("voxel_neighbours", " voxels -> "),
        ("deduplicate_stream", "20 batches -> "),
        ("evicting_vocabulary", "200 steps -> "),
        ("graph_attention", "20000 edges -> 1000 nodes"),
        ("top_per_query", "300 queries -> "),
        ("near_duplicates", " distinct -> 500 clusters"),
    ],
)
def test_example(name, printed, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out


def test_distributed_example():
    assert torchrun(2, ROOT / "examples" / "distributed_edges.py").stdout.count(" owns ") == 2


def test_demo():
    output = run_python("-m", "flaggems_cpp").stdout
    assert "built for torch" in output
    assert output.count("x  same") == 4


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("api", "override", "reducing", "lookups", "keys")),
    ],
)
def test_manual(page):
    text = (ROOT / page).read_text().replace("```", "")
    result = doctest.DocTestRunner(verbose=False).run(
        doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    )
    assert result.attempted > 0
    assert result.failed == 0


def test_the_links_of_the_manual_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]

    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchor in anchors(target), (page, path, anchor)

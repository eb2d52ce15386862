"""Run the manual's examples, and check its links and generated reference.

A fenced block that starts with `# name.ext` is saved as that file. Other Python blocks are executed, as is each line
of an `sh` block. `my-kitti` is a small synthetic source.
"""

import re
import shlex
from pathlib import Path

import msgspec
import pytest

from tests.support import write_kitti, write_text
from tools.build_reference_docs import REFERENCE_RENDERERS, render_page
from weatherbench.runs.record import ConditionResult, Record

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def read_page(file_name):
    return (ROOT / "docs" / file_name).read_text("utf-8")


def run_examples(cli, page):
    """Run the blocks of `page`, and return the output of each command."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", read_page(f"{page}.md"), re.DOTALL | re.MULTILINE)
    assert blocks
    outputs = []
    for language, text in blocks:
        if file_header := re.match(r"# (\w+\.\w+)\n", text):
            write_text(file_header[1], text)
        elif language == "python":
            exec(text, {})
        elif language not in ("text", "csv"):
            for line in text.splitlines():
                outputs.append(cli(*shlex.split(line)[1:]).stdout)
                assert outputs[-1]
    return outputs


@pytest.mark.parametrize("page", ["your-model", "your-network", "recipes", "runs", "protocols", "api", "sign-off"])
def test_examples_run(cli, page):
    write_kitti(Path("my-kitti"))
    run_examples(cli, page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked_path = page.parent / target if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [path.name for path in ROOT.glob("docs/*.md") if f"(docs/{path.name})" not in readme] == []


@pytest.mark.parametrize("file_name", REFERENCE_RENDERERS)
def test_reference_is_up_to_date(file_name):
    assert read_page(file_name) == render_page(file_name), "Run `python -m tools.build_reference_docs`."


@pytest.mark.parametrize("struct_type", [Record, ConditionResult])
def test_formats_page_lists_every_stored_record_field(struct_type):
    page = read_page("formats.md")
    stored_names = [field.encode_name for field in msgspec.structs.fields(struct_type)]
    assert [name for name in stored_names if not re.search(rf"`{name}[`.]", page)] == []
